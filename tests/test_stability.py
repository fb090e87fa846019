"""The stability bound, against closed forms and against refitting without each row."""

import numpy as np
import pytest

from kernelthesis import OVKRegressor, losses, stability_bound
from kernelthesis.kernels import Gaussian
from kernelthesis.operators import Separable

SETTING = {"alpha": 5.0, "n_samples": 50, "kernel_bound": 4.0, "output_bound": 3.0, "delta": 0.1}
GAMMA, PENALTY = 2.0, 0.1


@pytest.mark.parametrize(
    ("loss", "C", "M"),
    [
        (losses.EpsilonSVR(0.5), 1, 2.5 + GAMMA * (2 * 2.5 / PENALTY) ** 0.5),
        (losses.Huber(0.5), 0.5, 0.5 * (2.75 + GAMMA * (2.75 / PENALTY) ** 0.5)),
        (losses.EpsilonRidge(0.5), c := 2.5 * (1 + GAMMA / PENALTY**0.5), c**2 / 2),
        ("squared", c := 3 * (1 + GAMMA / PENALTY**0.5), c**2 / 2),
    ],
)
def test_closed_forms(loss, C, M):
    bound, beta = stability_bound(loss, **SETTING), (C * GAMMA) ** 2 / 5
    assert bound.stability == pytest.approx(beta)
    gap = 2 * beta + (200 * beta + M) * (np.log(10) / 100) ** 0.5
    assert bound.generalisation_gap == pytest.approx(gap)


@pytest.mark.parametrize("alpha", [1.0, 30.0])
@pytest.mark.parametrize(
    "loss", [losses.Squared(), losses.Huber(0.2), losses.EpsilonSVR(0.1), losses.Power(1.5)]
)
def test_no_deletion_exceeds_the_bound(loss, alpha):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(10, 1)), rng.normal(size=(10, 2))
    Y /= np.linalg.norm(Y, axis=1, keepdims=True)
    model = OVKRegressor(kernel=Gaussian(1.0), loss=loss, alpha=alpha, fit_intercept=False)
    model.set_params(operator=Separable([[2, 1], [1, 2]]), tol=1e-12)

    def test_losses(weights):
        return loss.value(np.linalg.norm(model.fit(X, Y, weights).predict(X)[:, None] - Y, axis=2))

    full = test_losses(None)
    change = max(np.abs(test_losses(s) - full).max() for s in 1 - np.eye(10))
    assert 0 < change <= stability_bound(loss, alpha, 10, 3.0, 1.0).stability


def test_the_bound_is_attained():
    loss, X, y = losses.Power(1), np.zeros((5, 1)), np.full(5, 9.0)
    model = OVKRegressor(kernel=Gaussian(1.0), loss=loss, alpha=2.0, fit_intercept=False, tol=1e-12)
    change = model.fit(X, y).predict(X)[0] - model.fit(X[1:], y[1:]).predict(X)[0]
    assert change == pytest.approx(stability_bound(loss, 2.0, 5, 1, 9).stability, rel=1e-5)


def test_outputs_inside_the_tube_give_zero():
    bound = stability_bound(losses.EpsilonSVR(5.0), **SETTING)
    assert (bound.stability, bound.generalisation_gap) == (0, 0)


def test_overflow_gives_an_infinite_bound():
    bound = stability_bound(losses.Exponential(1e-3), **SETTING)
    assert (bound.stability, bound.generalisation_gap) == (np.inf, np.inf)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("loss", "huber", "kappa"),
        ("loss", "max_margin", "radial"),
        ("alpha", 0, "alpha"),
        ("n_samples", 2.5, "n_samples"),
        ("kernel_bound", -1, "kernel_bound"),
        ("output_bound", np.inf, "output_bound"),
        ("delta", 0, "delta"),
        ("delta", 1, "delta"),
    ],
)
def test_an_impossible_argument_is_named(name, value, message):
    with pytest.raises(ValueError, match=message):
        stability_bound(**{"loss": "squared", **SETTING, name: value})
