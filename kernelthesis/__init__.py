"""Kernel autoencoders, robust regression by duality, median-of-means and debiasing."""

from . import migrations as migrations
from .autoencoder.estimator import KernelAutoencoder
from .autoencoder.supervised import DeepIOKR
from .bias.calibration import calibrate
from .bias.estimator import DebiasedEstimator
from .bias.result import Debiased
from .bias.scorer import debiased_scorer
from .bias.weights import debias
from .duality.functional import FunctionalRegressor
from .duality.functional_tuning import FunctionalRegressorCV
from .duality.hybrid import OutputKernelRegressor
from .duality.long import curves_from_long
from .duality.quantiles import KernelQuantileRegressor
from .duality.regression import OVKRegressor
from .duality.stability import StabilityBound, stability_bound
from .duality.structured import IOKR
from .duality.structured_tuning import IOKRCV
from .duality.tuning import OVKRegressorCV
from .model.transformer import KernelFeatures
from .mom.classification import MoMClassifier
from .mom.descent import mom_descent
from .mom.intervals import mean_interval
from .mom.means import median_of_means
from .mom.metric_learning import MoMMetricLearner
from .mom.pairs import median_of_u_statistics
from .mom.plan import BlockPlan, block_plan
from .mom.ranking import MoMRanker
from .mom.regression import MoMRegressor
from .mom.tournament import TournamentSearch
from .solution import Solution
from .tables.classifier import AutoKernelClassifier
from .tables.detector import KernelOutlierDetector
from .tables.regressor import AutoKernelRegressor

__version__ = "0.3.0"

__all__ = [
    "IOKR",
    "IOKRCV",
    "AutoKernelClassifier",
    "AutoKernelRegressor",
    "BlockPlan",
    "Debiased",
    "DebiasedEstimator",
    "DeepIOKR",
    "FunctionalRegressor",
    "FunctionalRegressorCV",
    "KernelAutoencoder",
    "KernelFeatures",
    "KernelOutlierDetector",
    "KernelQuantileRegressor",
    "MoMClassifier",
    "MoMMetricLearner",
    "MoMRanker",
    "MoMRegressor",
    "OVKRegressor",
    "OVKRegressorCV",
    "OutputKernelRegressor",
    "Solution",
    "StabilityBound",
    "TournamentSearch",
    "block_plan",
    "calibrate",
    "curves_from_long",
    "debias",
    "debiased_scorer",
    "mean_interval",
    "median_of_means",
    "median_of_u_statistics",
    "mom_descent",
    "stability_bound",
]
