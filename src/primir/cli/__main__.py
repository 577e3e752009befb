from primir.cli import main

main()
