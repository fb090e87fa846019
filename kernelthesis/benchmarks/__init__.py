"""The suites of `kernelthesis benchmark`."""

from .kernel_networks import autoencoding
from .many_rows import large_scale, streaming
from .block_learning import descent
from .model_choice import tuning
from .vardi_weights import debiasing
from .robust_fits import regression
from .block_estimates import means
from .row_weights import newton
from .label_sets import structured
from .coupled_outputs import curves

# One function per suite, each yielding `Measurement`s.
__all__ = [
    "descent",
    "structured",
    "autoencoding",
    "debiasing",
    "curves",
    "large_scale",
    "streaming",
    "means",
    "newton",
    "regression",
    "tuning",
]
