"""`python -m ripstop` is the `ripstop` command."""

from ripstop.cli import main

if __name__ == "__main__":
    main()
