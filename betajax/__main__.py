from betajax.cli import main

main()
