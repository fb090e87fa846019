"""Each loss's value, slope, conjugate and proximal map must describe one function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernelthesis.losses import (
    EpsilonRidge,
    EpsilonSVR,
    Exponential,
    Huber,
    Insensitive,
    LipschitzEnvelope,
    MoreauEnvelope,
    Power,
    RadialLoss,
    Squared,
    as_radial_loss,
)

PLAIN = [Squared(), Huber(0.7), EpsilonRidge(0.3), EpsilonSVR(0.3), Exponential(2.0)]
PLAIN += [Power(1), Power(1.2), Power(4)]
LOSSES = [
    variant
    for loss in PLAIN
    for variant in (
        loss,
        Insensitive(loss, 0.2),
        MoreauEnvelope(loss, 0.5),
        LipschitzEnvelope(loss, 0.9),
    )
]
t = np.random.default_rng(0).uniform(0, 5, 200)
every_loss = pytest.mark.parametrize("loss", LOSSES, ids=repr)


@every_loss
def test_slope_is_the_derivative(loss):
    assert loss.value(np.zeros(1)) == 0
    assert_allclose((loss.value(t + 1e-6) - loss.value(t - 1e-6)) / 2e-6, loss.slope(t), atol=1e-6)


@every_loss
def test_fenchel_young_holds_with_equality_at_the_slope(loss):
    s = loss.slope(t)
    assert_allclose(loss.value(t) + loss.conjugate(s), s * t, atol=1e-11)
    assert (loss.value(t)[:, None] + loss.conjugate(s) - np.outer(t, s)).min() > -1e-11


@every_loss
def test_prox_inverts_the_slope_and_matches_the_root_search(loss):
    step = np.geomspace(1e-6, 1e6, len(t))
    assert_allclose(loss.conjugate_prox(loss.slope(t) + step * t, step), loss.slope(t), atol=1e-8)
    assert_allclose(
        RadialLoss.conjugate_prox(loss, t, step), loss.conjugate_prox(t, step), atol=1e-9
    )


def test_the_root_search_finds_exact_zeros_and_bounds():
    assert RadialLoss.conjugate_prox(EpsilonSVR(0.5), np.array([0, 0.4, 9]), 1.0).tolist() == [
        0,
        0,
        1,
    ]


def test_resolve_fills_nested_defaults_in_a_copy():
    loss = Insensitive("huber")
    resolved = loss.resolve(3.0)
    assert_allclose([resolved.epsilon, resolved.loss.kappa], [0.3, 1.0])
    assert (loss.loss, loss.epsilon) == ("huber", None)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (Huber(), "no kappa yet"),
        (Huber(0), "kappa must be"),
        (EpsilonSVR(-1), "epsilon must be"),
        (Power(0.5), "p must be"),
        (Exponential(np.nan), "scale must be"),
        (MoreauEnvelope("squared", 0), "width must be"),
        (LipschitzEnvelope("squared", -1), "kappa must be"),
        ("hubert", "'huber'"),
        ("max_margin", "IOKR only"),
    ],
)
def test_impossible_losses_are_named(loss, message):
    with pytest.raises(ValueError, match=message):
        as_radial_loss(loss).value(t)


class PseudoHuber(RadialLoss):
    def value(self, t):
        return np.hypot(1, t) - 1

    def slope(self, t):
        return t / np.hypot(1, t)

    def conjugate(self, s):
        return np.where(s <= 1, 1 - np.sqrt(np.maximum(1 - s**2, 0)), np.inf)


@pytest.mark.parametrize("loss", [*LOSSES, PseudoHuber()], ids=repr)
def test_a_loss_in_other_units_is_the_same_function(loss):
    other, factor = loss._in_units(4.0)
    assert_allclose(16 * factor * other.value(t / 4), loss.value(t), atol=1e-10)
    s = other.slope(t)
    assert_allclose(other.value(t) + other.conjugate(s), s * t, rtol=1e-9, atol=1e-10)
    assert_allclose(other.conjugate_prox(s + 0.3 * t, 0.3), s, atol=1e-8)
