"""Cell-wise losses and missing outputs in OVKRegressor, against cvxpy and against simpler fits."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from kernelthesis import OVKRegressor
from kernelthesis.kernels import Gaussian, Linear
from kernelthesis.losses import Cellwise, EpsilonRidge, EpsilonSVR, Huber, Power, Squared
from kernelthesis.operators import Separable, SumOfSeparable
from kernelthesis.plots import plot_robust_weights
from kernelthesis.reference import cellwise_reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KERNEL, A = Gaussian(0.5), np.array([[2, 1, 0], [1, 2, 1], [0, 1, 1.0]])
ON_CELLS = [Cellwise(f) for f in (Huber(0.2), EpsilonRidge(0.1), EpsilonSVR(0.1), Power(1.5))]


def data(n, missing=0.25):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    Y = np.sin(X @ rng.normal(size=(2, 3))) + 0.1 * rng.normal(size=(n, 3))
    return X, np.where(rng.random(Y.shape) < missing, np.nan, Y), rng.uniform(0.5, 2, n)


def regressor(loss, **options):
    return OVKRegressor(kernel=KERNEL, loss=loss, missing="skip", tol=1e-10, **options)


@pytest.mark.parametrize("loss", [*ON_CELLS, Squared(), Huber(0.2), EpsilonSVR(0.2)], ids=repr)
@pytest.mark.parametrize("kind", ["scalar", "separable", "sum"])
def test_a_fit_with_holes_meets_the_reference(loss, kind):
    X, Y, s = data(14)
    Y[3] = np.nan
    operator, terms = {
        "scalar": (None, [(KERNEL(X), np.eye(3))]),
        "separable": (Separable(A), [(KERNEL(X), A)]),
        "sum": (
            SumOfSeparable([(KERNEL, A), (Linear(), np.eye(3))]),
            [(KERNEL(X), A), (X @ X.T, np.eye(3))],
        ),
    }[kind]
    model = regressor(loss, operator=operator).fit(X, Y, s)
    assert model.dual_gap_ <= 1e-10 and not model.dual_coef_[np.isnan(Y)].any()
    # The reference's objective has eight digits, so its fitted values have about four.
    assert_allclose(model.predict(X), cellwise_reference(terms, Y, loss, 1, s, True)[1], atol=1e-3)


@pytest.mark.parametrize("loss", ON_CELLS, ids=repr)
def test_without_an_operator_each_output_is_fitted_alone_on_its_own_rows(loss):
    X, Y, s = data(40)
    together = regressor(loss).fit(X, Y, s).predict(X)
    for y, predicted in zip(Y.T, together.T, strict=True):
        seen = ~np.isnan(y)
        alone = regressor(loss.loss).fit(X[seen], y[seen], s[seen])
        assert_allclose(predicted, alone.predict(X), atol=1e-4)


def test_default_thresholds_follow_the_units_of_each_output():
    X, Y, _ = data(60)
    units = np.array([1e-6, 1, 1e6])
    plain, scaled = (regressor("cellwise_huber").fit(X, V) for V in (Y, Y * units))
    assert_allclose(scaled.loss_.loss.kappa / units, plain.loss_.loss.kappa)
    assert_allclose(scaled.predict(X) / units, plain.predict(X), atol=1e-4)


def test_a_bad_cell_discounts_only_itself_however_large():
    X, Y, _ = data(60, missing=0)
    wrong = np.zeros(Y.shape, bool)
    wrong[[5, 23, 41], [0, 2, 1]] = True
    near, far = (regressor(Cellwise(Huber(0.4))).fit(X, Y + size * wrong) for size in (10, 1e12))
    assert_array_equal(near.robust_weights_ < 0.1, wrong)
    assert_allclose(near.predict(X), far.predict(X), atol=1e-4)
    ax = plot_robust_weights(near, threshold=0.1, ax=Figure().subplots())
    assert sorted(label.xy for label in ax.texts) == [(5, 0), (23, 2), (41, 1)]
    assert ax.images[0].get_array().shape == Y.T.shape


def test_the_wrong_number_of_thresholds_is_refused():
    X, Y, _ = data(20)
    for loss in Cellwise(Huber([0.1, 0.2])), Huber([0.1, 0.2, 0.3]):
        with pytest.raises(ValueError, match="wrong number of thresholds"):
            regressor(loss).fit(X, Y)
