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
composable-logs replay "$run" --to pandas logger.pandas.interval=100
composable-logs show "$run" --source pandas
composable-logs sync logs
composable-logs check preset=local
composable-logs check config.yaml lr=0.5
composable-logs presets
