"""Kernels on vectors, sets, strings and curves, one family in each module."""

from .base import FromCallable as FromCallable
from .base import Kernel
from .base import Product as Product
from .base import Scaled as Scaled
from .base import Sum as Sum
from .base import as_kernel as as_kernel
from .discrete import Spectrum, Tanimoto
from .dot_product import Linear, Polynomial
from .integral import Integral
from .integral import quadrature_weights as quadrature_weights
from .kernels import feature_distances as feature_distances
from .kernels import median_feature_distance as median_feature_distance
from .precomputed import GramRows as GramRows
from .precomputed import Precomputed
from .precomputed import as_input_kernel as as_input_kernel
from .stationary import Gaussian, Laplacian, Matern
from .table import TableKernel

__all__ = [
    "Gaussian",
    "Integral",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Polynomial",
    "Precomputed",
    "Spectrum",
    "TableKernel",
    "Tanimoto",
]
