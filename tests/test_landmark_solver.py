"""The landmark solver's certificate, for every kind of data fit, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose

from kernelthesis.kernels import Gaussian
from kernelthesis.losses import Cellwise, EpsilonSVR, Huber, Pinball, Squared
from kernelthesis.model.fit import fit_expansion
from kernelthesis.model.settings import Settings
from kernelthesis.operators import Separable

N, M, KERNEL, LEVELS = 250, 6, Gaussian(0.4), np.array([0.1, 0.5, 0.9])  # enough for a pilot
B = np.array([[1.0, 0.5, 0.2], [0.0, 0.8, -0.6]])


def norms(R):
    return cp.norm(R, axis=1, keepdims=True)


FITS = {
    "squared": (Squared(), lambda R: cp.square(R) / 2),
    "huber": (Huber(0.2), lambda R: cp.huber(norms(R), 0.2) / 2),
    "svr": (EpsilonSVR(0.2), lambda R: cp.pos(norms(R) - 0.2)),
    "cell-wise huber": (Cellwise(Huber(0.2)), lambda R: cp.huber(R, 0.2) / 2),
    "cell-wise svr": (Cellwise(EpsilonSVR(0.2)), lambda R: cp.pos(cp.abs(R) - 0.2)),
    "quantiles": (Pinball(LEVELS), lambda R: R @ np.diag(LEVELS) + cp.neg(R)),
}


def sample(masked, n=N):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    V = np.sin(X) + 0.1 * rng.standard_t(2, size=(n, 3))
    V[:, 1:][masked & (rng.random((n, 2)) < 0.3)] = np.nan
    return X, V, rng.integers(0, 4, n) / 2


@pytest.mark.parametrize(
    ("masked", "coupled", "intercept", "alpha", "memory"),
    [
        (False, False, True, 0.1, 1024),
        (True, False, False, 0.1, 1024),
        (True, True, True, 0.1, 1024),
        (False, True, False, 1e-9, 1024),
        (True, False, True, 1e-9, 1024),
        (False, False, True, 0.1, 0.02),  # no room to keep the kernel
    ],
)
@pytest.mark.parametrize("name", FITS)
def test_the_gap_bounds_the_true_error(name, masked, coupled, intercept, alpha, memory):
    (X, V, s), (loss, cost) = sample(masked), FITS[name]
    factor = B if coupled else np.eye(3)
    options = {"operator": Separable(B.T @ B) if coupled else None, "fit_intercept": intercept}
    settings = Settings(kernel=KERNEL, loss=loss, alpha=alpha, landmarks=np.arange(M), **options)
    with sklearn.config_context(working_memory=memory):
        fitted = fit_expansion(X, V, s, settings)

    def losses(H):
        return cp.sum(s @ cost(cp.multiply(~np.isnan(V), np.nan_to_num(V) - H)))

    L = np.linalg.cholesky(KERNEL(X[:M]))
    theta, b = cp.Variable((M, len(factor))), cp.Variable((1, 3))
    H = np.linalg.solve(L, KERNEL(X[:M], X)).T @ theta @ factor + np.full((N, 1), intercept) @ b
    objective = cp.Minimize(losses(H) + alpha / 2 * cp.sum_squares(theta))
    least = cp.Problem(objective).solve("CLARABEL")
    penalty = alpha / 2 * np.sum((L.T @ fitted.coef @ factor.T) ** 2)
    reached, solution = losses(fitted.predict(X)).value + penalty, fitted.solution
    assert solution.converged and solution.certificate <= 1e-6
    assert_allclose(solution.objective, reached, rtol=1e-10)
    assert -1e-6 <= 1 - least / reached <= solution.certificate + 1e-9


@pytest.mark.parametrize("name", ["squared", "huber", "svr"])
def test_a_tiny_alpha_on_nearly_dependent_landmarks_is_certified(name):
    X, V, s = sample(False, 1000)
    options = {"kernel": Gaussian(0.05), "alpha": 1e-10, "landmarks": np.arange(60)}
    assert fit_expansion(X, V, s, Settings(loss=FITS[name][0], **options)).solution.converged


def test_with_no_room_for_multipliers_a_corner_is_still_certified():
    X, V, s = sample(False)
    settings = Settings(kernel=KERNEL, loss=EpsilonSVR(0.2), landmarks=np.arange(M))
    expected = fit_expansion(X, V, s, settings).solution.objective
    with sklearn.config_context(working_memory=0.001):
        assert_allclose(fit_expansion(X, V, s, settings).solution.objective, expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["huber", "svr"])
def test_a_warm_start_saves_steps(name):
    X, V, s = sample(False, 500)
    options = {"kernel": KERNEL, "loss": FITS[name][0], "landmarks": np.arange(20)}
    start = fit_expansion(X, V, s, Settings(alpha=0.12, **options)).solution
    cold, warm = (fit_expansion(X, V, s, Settings(alpha=0.1, **options), x) for x in (None, start))
    assert_allclose(warm.solution.objective, cold.solution.objective, rtol=1e-6)
    assert warm.solution.n_iter < cold.solution.n_iter
