"""The suites of `kernelthesis benchmark`."""

# One function per suite, each yielding `Measurement`s.
__all__ = []
