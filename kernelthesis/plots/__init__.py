"""Figures for fitted models, in the book's style."""

from .bias import plot_debiased, plot_overlap
from .style import use_style

__all__ = [
    "plot_debiased",
    "plot_overlap",
    "use_style",
]
