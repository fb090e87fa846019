"""The suites of `kernelthesis benchmark`."""

from .means import means
from .descent import descent
from .refit import refit
from .curves import curves
from .autoencoding import autoencoding
from .structured import structured
from .large_scale import distinct_outputs, large_scale, streaming
from .tuning import tuning
from .tables import long_tables, tables
from .regression import regression
from .newton import newton
from .debiasing import debiasing

# One function per suite, each yielding `Measurement`s, in the order of the book.
__all__ = [
    "autoencoding",
    "regression",
    "structured",
    "newton",
    "curves",
    "tuning",
    "tables",
    "means",
    "descent",
    "refit",
    "debiasing",
    "large_scale",
    "long_tables",
    "streaming",
    "distinct_outputs",
]

# These run only by name, or with --long.
LONG = ("long_tables", "streaming", "distinct_outputs")
