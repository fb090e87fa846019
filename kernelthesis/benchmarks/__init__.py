"""The suites of `kernelthesis benchmark`."""

from .block_estimates import means

# One function per suite, each yielding `Measurement`s.
__all__ = [
    "means",
]
