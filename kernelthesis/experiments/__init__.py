"""The book's experiments. Each name here is also a subcommand of `kernelthesis`."""

from .molecules import molecules
from .screening import screening
from .adult import adult
from .autoencoder import autoencoder
from .digits import digits
from .pixels import pixels
from .yeast import yeast
from .means import means
from .outliers import outliers
from .metric import metric
from .intervals import intervals
from .circles import circles
from .bias import bias
from .gas_turbine import gas_turbine
from .lip import lip
from .panel import panel
from .quantiles import quantiles
from .raw_lip import raw_lip
from .bibtex import bibtex
from .tags import tags
from .hybrid import hybrid
from .schools import schools
from .shrubs import shrubs
from .potency import potency
from .spectra import spectra
from .tables import tables
from .text import text
from .classes import classes

# One function per experiment, each returning a `Report`, in the order of the book.
__all__ = [
    "circles",
    "autoencoder",
    "molecules",
    "screening",
    "digits",
    "pixels",
    "yeast",
    "bibtex",
    "tags",
    "hybrid",
    "lip",
    "panel",
    "quantiles",
    "raw_lip",
    "means",
    "outliers",
    "metric",
    "intervals",
    "adult",
    "shrubs",
    "bias",
    "gas_turbine",
    "schools",
    "tables",
    "classes",
    "text",
    "potency",
    "spectra",
]
