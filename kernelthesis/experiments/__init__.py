"""The book's experiments. Each name here is also a subcommand of `kernelthesis`."""

from .heavy_tails import means

# One function per experiment, each returning a `Report`.
__all__ = [
    "means",
]
