"""What a large error should cost: radial losses, their envelopes, and cell-wise ones."""

from .cellwise import Cellwise
from .cellwise import Pinball as Pinball
from .defaults import as_loss as as_loss
from .defaults import has_open_threshold as has_open_threshold
from .defaults import output_spread as output_spread
from .defaults import resolve_loss as resolve_loss
from .defaults import working_unit as working_unit
from .envelopes import Insensitive, LipschitzEnvelope, MoreauEnvelope
from .margin import MaxMargin
from .radial import LOSS_NAMES as LOSS_NAMES
from .radial import EpsilonRidge, EpsilonSVR, Exponential, Huber, Power, RadialLoss, Squared
from .radial import Loss as Loss
from .radial import as_radial_loss as as_radial_loss
from .radial import largest_slope as largest_slope

__all__ = [
    "Cellwise",
    "EpsilonRidge",
    "EpsilonSVR",
    "Exponential",
    "Huber",
    "Insensitive",
    "LipschitzEnvelope",
    "MaxMargin",
    "MoreauEnvelope",
    "Power",
    "RadialLoss",
    "Squared",
]
