from recprep.cli import main

main()
