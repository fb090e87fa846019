"""FunctionalRegressorCV, against refits and known curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, LeaveOneOut, cross_val_predict

from kernelthesis import FunctionalRegressor, FunctionalRegressorCV
from kernelthesis.kernels import Gaussian, Integral, quadrature_weights

RBF, GRID = Gaussian(gamma=0.5), np.linspace(0, 1, 12) ** 1.3


def draw(n, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    truth = np.sin(3 * GRID + 2 * X[:, :1]) + X[:, 1:] * GRID**2
    return X, truth + noise * rng.normal(size=truth.shape)


def quick(**options):
    return FunctionalRegressorCV(**{"kernel": RBF, "loss": "squared", "grid": GRID} | options)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("basis", ["spline", "fourier", "samples"])
def test_the_error_is_that_of_refits(basis, grouped):
    (X, Y), groups = draw(10), np.arange(10) // 2 if grouped else None
    tuned = quick(alphas=[0.3], basis=basis, n_basis=5).fit(X, Y, groups=groups)
    plain = FunctionalRegressor(grid=GRID, **tuned.best_params_)
    cv = GroupKFold(5) if grouped else LeaveOneOut()
    R = cross_val_predict(plain, X, Y, groups=groups, cv=cv) - Y
    assert_allclose(tuned.cv_error_, np.sqrt(R**2 @ quadrature_weights(GRID, 12)).mean())


@pytest.mark.parametrize("landmarks", [None, np.arange(10)])
def test_the_best_parameters_give_the_same_model(landmarks):
    X, Y = draw(30)
    tuned = quick(landmarks=landmarks).fit(X, Y)
    plain = FunctionalRegressor(grid=GRID, landmarks=landmarks, **tuned.best_params_).fit(X, Y)
    assert_allclose(tuned.predict(X, [0.2, 0.5]), plain.predict(X, [0.2, 0.5]), atol=1e-6)
    assert len({len(column) for column in tuned.cv_results_.values()}) == 1


def test_mixed_units_do_not_defeat_it():
    (X, Y), (new, truth), units = draw(60), draw(100, 0, seed=1), [1e-3, 1e4]
    assert quick(kernel="rbf", basis="spline").fit(X * units, Y).score(new * units, truth) > 0.98


def test_spikes_and_gaps():
    (X, Y), (new, truth), rng = draw(40), draw(100, 0, seed=1), np.random.default_rng(2)
    Y[rng.random(Y.shape) < 0.05], Y[rng.random(Y.shape) < 0.25] = 50, np.nan
    model = quick(loss="cellwise_huber", basis="spline", n_basis=5, alphas=[0.03], tol=1e-4)
    with pytest.raises(ValueError, match='missing="skip"'):
        model.fit(X, Y)
    assert model.set_params(missing="skip").fit(X, Y).score(new, truth) > 0.95
    assert np.isfinite(model.predict_interval(new, 0.8)).all()


def test_inputs_and_outputs_on_their_own_grids():
    rng = np.random.default_rng(0)
    slopes, (at, times) = rng.uniform(1, 2, 40), np.sort(rng.uniform(0, 1, (2, 40, 8)))
    X = [(t, slope * t) for slope, t in zip(slopes, at, strict=True)]
    model = quick(kernel=Integral("linear", irregular=True), grid=None, basis="spline", n_basis=4)
    model.fit(X, slopes[:, None] * times**2, grids=times)
    assert model.score(X, slopes[:, None] * times**2, grids=times) > 0.8


def test_intervals_cover_on_the_grid_and_follow_a_new_one():
    (X, Y), (new, observed) = draw(150), draw(500, seed=1)
    model = quick().fit(X, Y)
    lower, upper = model.predict_interval(new, 0.8)
    assert 0.76 < np.mean((lower <= observed) & (observed <= upper)) < 0.84
    assert_allclose(model.predict_interval(new, 0.8, GRID[3:5]), [lower[:, 3:5], upper[:, 3:5]])


@pytest.mark.parametrize("options", [{"basis": "wavelet"}, {"basis": []}, {"n_basis": [3, 0]}])
def test_an_impossible_basis_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        clone(quick(**options)).fit(*draw(10))
