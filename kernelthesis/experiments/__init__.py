"""The book's experiments. Each name here is also a subcommand of `kernelthesis`."""

from .leverage import outliers
from .neighbours import metric
from .codes import autoencoder
from .rings import circles
from .gene_labels import yeast
from .census import adult
from .selection import bias
from .transects import shrubs
from .completion import digits
from .heavy_tails import means
from .tagging import bibtex
from .speech import lip
from .activity import molecules

# One function per experiment, each returning a `Report`.
__all__ = [
    "outliers",
    "metric",
    "bibtex",
    "autoencoder",
    "circles",
    "adult",
    "bias",
    "digits",
    "lip",
    "molecules",
    "means",
    "shrubs",
    "yeast",
]
