from dqn_cli.cli.app import main

if __name__ == "__main__":
    main()
