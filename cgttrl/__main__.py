from cgttrl.cli import main

main()
