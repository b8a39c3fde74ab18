from kortecx_cli import main

main()
