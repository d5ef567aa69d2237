from robreg.cli import main

main()
