# Every subcommand, on what the README's first run leaves in the current directory.
set -eu
set -- logs/*
run=$1

composable-logs --help
composable-logs runs logs sweep
composable-logs runs sweep --where lr=1 --format json
composable-logs runs sweep --output runs.md
composable-logs tag "$run" --add paper --add größe
composable-logs note "$run" "Diverged at η = 1"
composable-logs show "$run" --all
composable-logs show "$run" --source tensorboard
composable-logs compare sweep --metric test/reward --statistic iqm --by lr -f latex
composable-logs compare sweep --metric loss --source csv --value min
composable-logs plot sweep --metric loss --log-y --output loss.svg
composable-logs runs sweep --metric loss --last 2 --sort --mode min
composable-logs best sweep --metric test/reward
composable-logs compare sweep -m test/reward -m loss --mode max --mode min --columns lr -o wide.tex
composable-logs plot sweep -m loss --panels lr --smooth 0.9 --bins 20 --runs -o panels.pdf
composable-logs plot sweep -m loss --where seed=1 --x time -o time.pdf
printf 'Algo;Seed;Step;Score\na;1;5;0,5\na;2;5;0,7\nb;1;5;0,1\nb;2;5;0,6\n' > scores.csv
printf 'a: [0, 1]\nb: [0, 2]\n' > ranges.yaml
composable-logs aggregate scores.csv -m score --tasks algo --normalize ranges.yaml -o a.md -o a.png
composable-logs aggregate scores.csv -m score --tasks algo --kind profile -o profile.svg
composable-logs report sweep "$run" --output report.html
composable-logs ui sweep --port 0 > address &
viewer=$!
trap 'kill $viewer' EXIT
until [ -s address ]; do kill -0 $viewer; sleep 0.1; done
python -c 'import sys, urllib.request as web
ask = web.build_opener(web.ProxyHandler({})).open
assert b"traces" in ask(sys.argv[1] + "ask/chart", b"{\"metric\": \"loss\"}").read()
assert b"plotly" in ask(sys.argv[1] + "static/plotly.js").read()' "$(cat address)"
composable-logs replay "$run" --to pandas logger.pandas.interval=100
composable-logs show "$run" --source pandas
composable-logs sync logs
composable-logs download --help
composable-logs check preset=local
composable-logs check config.yaml lr=0.5
composable-logs presets
