"""Figures for fitted models, in the book's style."""

from .band import plot_band
from .bias import plot_balance, plot_debiased, plot_overlap
from .fan import plot_quantiles
from .importances import plot_importances
from .loss_curve import plot_loss_curve
from .outlier_map import plot_outlier_map
from .reliability import plot_reliability
from .style import use_style
from .weights import plot_robust_weights

__all__ = [
    "plot_balance",
    "plot_debiased",
    "plot_overlap",
    "plot_robust_weights",
    "plot_importances",
    "plot_outlier_map",
    "plot_loss_curve",
    "plot_quantiles",
    "plot_band",
    "plot_reliability",
    "use_style",
]
