from kubecourier.cli.main import main

main()
