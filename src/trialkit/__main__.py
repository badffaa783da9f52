from trialkit.cli.app import main

main()
