"""missing="skip" and cell-wise losses, as the regressors offer them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kernelthesis import IOKR, OVKRegressor, OVKRegressorCV
from kernelthesis.kernels import Gaussian
from kernelthesis.losses import LOSS_NAMES, Cellwise, EpsilonSVR, Huber
from kernelthesis.operators import OutputCovariance, Separable

rng = np.random.default_rng(0)
X = rng.uniform(0, 3, (60, 1))
CLEAN = np.sin(2 * X) * [1, -2, 3]
Y = CLEAN + 0.05 * rng.normal(size=CLEAN.shape)
HOLES = rng.random(Y.shape) < 0.25
GAPPY = np.where(HOLES, np.nan, Y)


@pytest.mark.parametrize("loss", LOSS_NAMES)
@pytest.mark.parametrize("landmarks", [None, [0, 5, 9, 14, 20, 33, 41, 50]])
def test_a_row_with_nothing_observed_is_dropped(loss, landmarks):
    model = OVKRegressor(loss=loss, missing="skip", landmarks=landmarks, alpha=0.1, tol=1e-11)
    wanted = model.fit(X[:52], GAPPY[:52]).predict(X)
    padded = np.where(np.arange(60)[:, None] < 52, GAPPY, np.nan)
    assert_allclose(model.fit(X, padded).predict(X), wanted, atol=1e-4)


@pytest.mark.parametrize(
    "outputs",
    [np.ma.array(np.where(HOLES, -999, Y), mask=HOLES), pd.DataFrame(GAPPY).convert_dtypes()],
    ids=["masked", "nullable"],
)
def test_every_way_to_write_a_hole(outputs):
    model = OVKRegressor(missing="skip")
    assert_allclose(model.fit(X, outputs).predict(X), model.fit(X, GAPPY).predict(X))
    with pytest.raises(ValueError, match='missing="skip"'):
        OVKRegressor().fit(X, outputs)


def test_an_output_never_observed_is_named():
    outputs = pd.DataFrame(Y, columns=["zinc", "lead", "tin"]).assign(lead=np.nan)
    with pytest.raises(ValueError, match="lead"):
        OVKRegressor(missing="skip").fit(X, outputs)


def test_observed_outputs_inform_missing_ones_through_an_operator():
    outputs, unseen = Y.copy(), X[:, 0] > 1.8
    outputs[unseen, 2] = np.nan
    errors = []
    for operator in None, OutputCovariance(), Separable(np.outer([1, -2, 3], [1, -2, 3])):
        model = OVKRegressor(kernel=Gaussian(2.0), alpha=0.05, operator=operator, missing="skip")
        errors.append(np.abs(model.fit(X, outputs).predict(X) - CLEAN)[unseen, 2].mean())
    assert errors[0] > errors[1] > errors[2] and errors[2] < 0.05


def test_score_ignores_missing_cells():
    model = OVKRegressor(missing="skip").fit(X, GAPPY)
    R = np.where(HOLES, np.nan, Y - model.predict(X))
    wanted = np.mean(1 - np.nanmean(R**2, axis=0) / np.nanvar(GAPPY, axis=0))
    assert model.score(X, GAPPY) == pytest.approx(wanted)


def test_tuning_with_holes_and_bad_cells():
    wrong = (np.arange(Y.size).reshape(Y.shape) % 11 == 0) & ~HOLES
    model = OVKRegressorCV(loss="cellwise_huber", missing="skip").fit(X, GAPPY + 30 * wrong)
    assert np.abs(model.predict(X) - CLEAN).mean() < 0.05
    weights = model.robust_weights_
    assert weights.shape == Y.shape and weights[wrong].max() < weights[~wrong & ~HOLES].min()
    lower, upper = model.predict_interval(X, coverage=0.5)
    assert lower.shape == Y.shape and (lower < upper).all()


def test_outputs_without_coordinates_refuse_a_cellwise_loss():
    with pytest.raises(ValueError, match="Cellwise"):
        IOKR(output_kernel="rbf", loss=Cellwise(Huber())).fit(X, Y)


@pytest.mark.parametrize("landmarks", [None, 10])
def test_an_epsilon_that_swallows_every_row_warns(landmarks):
    with pytest.warns(UserWarning, match="epsilon"):
        OVKRegressor(loss=EpsilonSVR(5.0), landmarks=landmarks).fit(X, Y)
