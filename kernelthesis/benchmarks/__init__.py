"""The suites of `kernelthesis benchmark`."""

from .block_estimates import means
from .block_learning import descent
from .coupled_outputs import curves
from .kernel_networks import autoencoding
from .label_sets import structured
from .many_rows import large_scale, streaming
from .model_choice import tuning
from .robust_fits import regression
from .row_weights import newton
from .vardi_weights import debiasing

# One function per suite, each yielding `Measurement`s, in the order of the book.
__all__ = [
    "autoencoding",
    "regression",
    "structured",
    "newton",
    "curves",
    "tuning",
    "means",
    "descent",
    "debiasing",
    "large_scale",
    "streaming",
]
