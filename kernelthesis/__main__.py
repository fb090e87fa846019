"""`python -m kernelthesis`, for where the `kernelthesis` command is not on the path."""

from .cli import main

if __name__ == "__main__":
    main()
