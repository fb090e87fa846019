"""The book's experiments. Each name here is also a subcommand of `kernelthesis`."""

# One function per experiment, each returning a `Report`.
__all__ = []
