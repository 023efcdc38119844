#!/bin/sh
# A sweep and a baseline, and then a paper's figures and table, in logs/paper.
# It needs the sb3 and plot extras. STEPS=1024 makes it quick.
set -eu
here=$(dirname "$0")
steps=${STEPS:-8192}
export OMP_NUM_THREADS=1

python "$here/baseline.py" logs/paper/baselines "$steps" 0 1 2 &
python "$here/train.py" -m algo=ppo,a2c env=cartpole,acrobot seed=0,1,2 steps="$steps" \
    'logger=[csv]' logging.root_dir=logs/paper/sweep logging.resume=true
wait $!

set -- logs/paper --metric rollout/ep_rew_mean --pattern '{algo}/{env}/{seed}' \
    --alias CartPole-v1=cartpole --alias Acrobot-v1=acrobot \
    --label ppo=PPO --label a2c=A2C --label dqn=DQN --label algo=Algorithm \
    --label cartpole=CartPole --label acrobot=Acrobot

composable-logs plot "$@" --panels env --band sem --runs --xlabel Steps --ylabel Return \
    -o logs/paper/curves.pdf -o logs/paper/curves.png
composable-logs compare "$@" --columns env --last 3 --digits 3 -o logs/paper/table.tex
composable-logs aggregate "$@" --tasks env --last 3 --normalize "$here/ranges.yaml" \
    -o logs/paper/aggregate.pdf -o logs/paper/aggregate.png
