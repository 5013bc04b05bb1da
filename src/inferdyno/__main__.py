"""`python -m inferdyno`."""

from inferdyno.cli.main import main

if __name__ == "__main__":
    main()
