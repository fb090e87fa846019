"""Figures for fitted models, in the book's style."""

from .style import use_style

__all__ = [
    "use_style",
]
