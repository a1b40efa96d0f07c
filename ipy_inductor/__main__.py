"""`python -m ipy_inductor`."""

from .cli.command import main

if __name__ == "__main__":
    main()
