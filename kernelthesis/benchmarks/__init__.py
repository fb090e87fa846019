"""The suites of `kernelthesis benchmark`."""

from .vardi_weights import debiasing
from .robust_fits import regression
from .block_estimates import means
from .coupled_outputs import curves

# One function per suite, each yielding `Measurement`s.
__all__ = [
    "debiasing",
    "curves",
    "means",
    "regression",
]
