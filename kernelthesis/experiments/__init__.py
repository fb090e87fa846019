"""The book's experiments. Each name here is also a subcommand of `kernelthesis`."""

from .activity import molecules
from .census import adult
from .codes import autoencoder
from .completion import digits
from .gene_labels import yeast
from .heavy_tails import means
from .leverage import outliers
from .neighbours import metric
from .rings import circles
from .selection import bias
from .speech import lip
from .tagging import bibtex
from .transects import shrubs

# One function per experiment, each returning a `Report`, in the order of the book.
__all__ = [
    "circles",
    "autoencoder",
    "molecules",
    "digits",
    "yeast",
    "bibtex",
    "lip",
    "means",
    "outliers",
    "metric",
    "adult",
    "shrubs",
    "bias",
]
