#!/bin/sh
# One real training run, then a small sweep with its table and its figure. `make demo` runs this.
set -eu
cd "$(dirname "$0")/.."
out=logs/demo
train="python examples/torch_loop/train.py"

# Started afresh each time, since a second sweep in one place would have each seed twice.
rm -rf "$out"

echo "== One run, into CSV, TensorBoard and the console"
$train logging.root_dir="$out/single" hydra.run.dir="$out/hydra/single"
echo
composable-logs show "$out"/single/*

echo
echo "== A sweep: 3 learning rates by 5 seeds"
$train --multirun lr=0.005,0.02,0.1 seed=0,1,2,3,4 preset=quiet \
    logging.root_dir="$out/sweep" hydra.sweep.dir="$out/hydra/sweep"
echo
composable-logs compare "$out/sweep" --metric test/accuracy
echo
composable-logs plot "$out/sweep" --metric test/accuracy --output "$out/sweep.png" \
    --xlabel "Training samples" --ylabel "Test accuracy"

echo
echo "The single run:  $(echo "$out"/single/*)"
echo "Its curves:      tensorboard --logdir $out"
echo "The sweep:       composable-logs runs $out/sweep"
echo "Its figure:      $out/sweep.png"
echo "In a browser:    .venv/bin/composable-logs ui $out/sweep"
