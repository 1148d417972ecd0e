from underwatch._cli.main import main

main()
