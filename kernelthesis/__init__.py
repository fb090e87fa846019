"""Kernel autoencoders, robust regression by duality, median-of-means and debiasing."""

from .solution import Solution

__version__ = "0.1.0"

__all__ = [
    "Solution",
]
