from composable_logs.cli import main

main()
