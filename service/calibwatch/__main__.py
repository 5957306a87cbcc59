from calibwatch.cli import main

main()
