"""The dense dual solvers, against cvxpy and on the problems that are hardest for them."""

import signal
import subprocess
import sys
from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from kernelthesis import OVKRegressor, losses
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.features.gram import DenseGram, SeparableGram
from kernelthesis.kernels import Gaussian, Linear
from kernelthesis.losses.data_fit import data_fit
from kernelthesis.operators import Separable
from kernelthesis.reference import cellwise_reference, dual_reference, minimise, primal_reference
from kernelthesis.solvers import newton, solve
from kernelthesis.solvers.interior_point import solve_by_interior_point
from kernelthesis.solvers.newton import solve_by_newton
from kernelthesis.solvers.problem import DualProblem
from kernelthesis.solvers.solve import solve_dual
from kernelthesis.solvers.splitting import solve_by_splitting

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOSSES = [
    losses.Squared(),
    losses.Huber(0.3),
    losses.EpsilonRidge(0.3),
    losses.EpsilonSVR(0.3),
    losses.Power(1),
    losses.Power(1.25),
    losses.Power(3),
    losses.Exponential(2.0),
    losses.Insensitive(losses.Huber(0.3), 0.2),
    losses.MoreauEnvelope(losses.EpsilonSVR(0.2), 0.3),
    losses.LipschitzEnvelope(losses.Power(3), 0.5),
]


def data(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    Y = np.sin(X @ rng.normal(size=(3, d))) + 0.2 * rng.standard_t(3, size=(n, d))
    return X, Y / np.sqrt(d), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize(
    ("gram", "intercept"), [("full", False), ("duplicates", True), ("rank 3", True)]
)
def test_both_solvers_meet_both_references(loss, gram, intercept):
    X, Y, s = data(16, 5)
    K = (
        Linear()(X)
        if gram == "rank 3"
        else Gaussian(0.5)(X if gram == "full" else X[[*range(8)] * 2])
    )
    primal, fitted = primal_reference(K, Y, loss, 0.2, s, intercept)
    dual, _ = dual_reference(K, Y, loss, 0.2, s, intercept)
    problem = DualProblem(DenseGram(K), data_fit(loss, Y, s), 0.2, intercept)
    on_rows = solve_by_newton(problem, 1e-9)
    if not on_rows.converged:  # it may hand over, but only where the loss has a corner
        assert repr(loss) in ("EpsilonSVR(epsilon=0.3)", "Power(p=1)")
        on_rows = solve_by_splitting(problem, 1e-9, start=on_rows)
    for found in (solve_by_splitting(problem, 1e-9), on_rows):
        assert found.converged
        np.testing.assert_allclose([primal, dual], found.objective, rtol=1e-6)
        # The references' objectives have eight digits, so their fitted values have about four.
        np.testing.assert_allclose(K @ found.coef / 0.2 + found.intercept, fitted, atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES[1:4], ids=repr)
def test_newton_takes_few_steps_on_many_columns(loss, monkeypatch):
    X, Y, s = data(240, 60)  # large enough for single precision
    gram = DenseGram(Gaussian(2.0)(X))
    split = solve_by_splitting(DualProblem(gram, data_fit(loss, Y, s), 0.3, True))
    monkeypatch.setattr(solve, "solve_by_splitting", None)
    found = solve_dual(gram, Y, loss, 0.3, sample_weight=s, fit_intercept=True)
    assert found.converged and found.n_iter <= 8
    assert found.objective == pytest.approx(split.objective, rel=2e-6)
    again = solve_dual(gram, Y, loss, 0.3, sample_weight=s, fit_intercept=True, start=found)
    assert again.converged and again.n_iter < found.n_iter


@pytest.mark.parametrize("intercept", [False, True])
def test_newton_updates_its_fit_when_few_weights_change(intercept, monkeypatch):
    X, Y, s = data(240, 60)
    Y[::9] *= 4
    fit = data_fit(losses.Huber(1.0), Y, s)
    problem = DualProblem(DenseGram(Gaussian(2.0)(X)), fit, 1.0, intercept)
    monkeypatch.setattr(newton, "weighted_fit", fresh := Mock(wraps=newton.weighted_fit))
    found = solve_by_newton(problem)
    assert found.converged and fresh.call_count < found.n_iter
    assert found.objective == pytest.approx(solve_by_splitting(problem).objective, rel=2e-6)


@pytest.mark.parametrize("d", [1, 2, 30])
@pytest.mark.parametrize("kernel", [Gaussian(0.3), Linear()], ids=repr)
@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_svr_with_a_small_alpha(d, kernel, epsilon):
    X, Y, s = data(60, d)
    gram, loss = DenseGram(kernel(X)), losses.EpsilonSVR(epsilon)
    # With no tolerance to meet and no limit in sight, only the safeguard can stop Newton's method.
    assert (
        solve_by_newton(DualProblem(gram, data_fit(loss, Y, s), 1e-4, True), 0.0, 10**6).n_iter
        < 200
    )
    found = solve_dual(gram, Y, loss, 1e-4, sample_weight=s, fit_intercept=True)
    assert found.converged and found.n_iter < 400


@pytest.mark.parametrize("d", [1, 3, 20])
def test_an_intercept_with_every_row_saturated(d):
    X, Y, _ = data(30, d)
    K, loss = Gaussian(0.5)(X), losses.Huber(1e-4)
    found = solve_dual(DenseGram(K), Y, loss, 10.0, fit_intercept=True)
    assert found.converged
    np.testing.assert_allclose(np.linalg.norm(found.coef, axis=1), 1e-4, rtol=1e-3)
    absolute, _ = primal_reference(K, Y, losses.Power(1), 1e5, fit_intercept=True)
    assert found.objective == pytest.approx(1e-4 * absolute, rel=1e-3)


@pytest.mark.parametrize("loss", [losses.EpsilonRidge(0.3), losses.EpsilonSVR(0.3)], ids=repr)
def test_a_tiny_optimum_is_not_certified_by_the_floor(loss):
    X, Y, _ = data(12, 2)
    K = Gaussian(2.0)(X)
    # Below some penalty the model is the smoothest one inside the tube, whatever the penalty.
    usual, tiny = (solve_dual(DenseGram(K), Y, loss, alpha) for alpha in (1e-7, 1e-18))
    assert usual.converged
    assert not tiny.converged or np.allclose(
        K @ tiny.coef / 1e-18, K @ usual.coef / 1e-7, atol=1e-2
    )


@pytest.mark.parametrize("loss", ["squared", "huber", losses.Power(1)], ids=repr)
def test_an_exact_fit_is_certified(loss):
    X = data(40, 1)[0]
    y = X @ [1.0, -2.0, 0.5] + 3
    model = OVKRegressor(kernel="linear", loss=loss, alpha=1e-9).fit(X, y)
    assert model.dual_gap_ <= 1e-6
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("loss", ["huber", "epsilon_svr", "cellwise_huber"])
@pytest.mark.parametrize(("n", "d"), [(100, 1), (100, 3), (300, 2), (30, 16)])
def test_a_linear_kernel_on_large_inputs_reaches_its_gap(loss, n, d):
    X, Y, _ = data(n, d)
    model = OVKRegressor(kernel="linear", loss=loss).fit(X * 1e4, Y)
    assert model.dual_gap_ <= 1e-6
    # The penalty is next to nothing, so a hundred times more of it changes little.
    easier = OVKRegressor(kernel="linear", loss=loss).fit(X * 1e3, Y)
    np.testing.assert_allclose(model.predict(X * 1e4), easier.predict(X * 1e3), atol=5e-3)


@pytest.mark.parametrize("loss", ["exponential", "cellwise_exponential"])
def test_the_default_exponential_loss_does_not_overflow_on_an_outlier(loss):
    X, Y, s = data(40, 2)
    Y[7, 0], Y[8], s[8] = 1e6, 1e12, 0
    model = OVKRegressor(kernel="linear", loss=loss).fit(X, Y, s)
    assert model.dual_gap_ <= 1e-6
    assert np.max(getattr(model.loss_, "loss", model.loss_).scale) == pytest.approx(5e4, rel=1e-3)


def test_a_penalty_below_rounding_gives_least_squares_and_warns_without_features():
    X, Y, _ = data(40, 2)
    least_squares = X @ np.linalg.lstsq(X, Y)[0]
    model = OVKRegressor(kernel="linear", alpha=1e-18, fit_intercept=False).fit(X, Y)
    assert model.dual_gap_ <= 1e-6
    np.testing.assert_allclose(model.predict(X), least_squares, atol=1e-7)
    with pytest.warns(ConvergenceWarning, match="raise alpha"):
        model.set_params(kernel="precomputed").fit(X @ X.T, Y)
    np.testing.assert_allclose(model.predict(X @ X.T), least_squares, atol=1e-4)


@pytest.mark.parametrize("d", [2, 40])
def test_the_solvers_share_one_budget(d):
    X, Y, _ = data(60, d)
    for max_iter in (1, 3, 110):
        found = solve_dual(
            DenseGram(Gaussian(0.3)(X)), Y, losses.EpsilonSVR(0.3), 1e-5, tol=0, max_iter=max_iter
        )
        assert found.n_iter == len(found.history) <= max_iter
        assert np.isfinite(found.objective)


@pytest.mark.parametrize("d", [2, 40, 400])
def test_newton_stays_within_the_memory_that_it_declares(d):
    X, Y, s = data(400, d)
    problem = DualProblem(
        DenseGram(Gaussian(0.1)(X)), data_fit(losses.EpsilonSVR(0.1), Y, s), 1e-4, True
    )
    peak = peak_bytes(lambda: solve_by_newton(problem, max_iter=2)) / (8 * 400**2)
    assert peak < 3.3 + 4 * d / 400


ENDLESS_FIT = """
import signal
import numpy as np
from kernelthesis import OVKRegressor, losses

class Announcing(losses.Power):
    calls = 0
    def conjugate_prox(self, s, step):
        Announcing.calls += 1
        if Announcing.calls == 20:
            print("fitting", flush=True)
        return super().conjugate_prox(s, step)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner may have it ignored
X, y = np.random.default_rng(0).normal(size=(2, 300, 1))
OVKRegressor(loss=Announcing(1.01), alpha=1e-14, tol=0, max_iter=10**9).fit(X, y)
"""


def test_ctrl_c_stops_a_long_fit():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ENDLESS_FIT], **pipes) as fit:
        try:
            assert fit.stdout.readline() == "fitting\n"
            fit.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in fit.communicate(timeout=60)[1]
        finally:
            fit.kill()


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize(
    ("loss", "power"),  # alpha has the outputs' units to this power
    [
        ("squared", 0),
        ("huber", 0),
        ("epsilon_ridge", 0),
        ("cellwise_huber", 0),
        (losses.Insensitive("huber"), 0),
        ("epsilon_svr", -1),
        ("exponential", -1),
        (losses.Power(1.5), -0.5),
    ],
    ids=repr,
)
def test_the_units_of_the_outputs_do_not_matter(loss, power, unit):
    X, Y, s = data(30, 2)
    plain = OVKRegressor(loss=loss, tol=1e-10).fit(X, Y, s)
    scaled = OVKRegressor(loss=loss, alpha=unit**power, tol=1e-10).fit(X, Y * unit, s)
    assert scaled.dual_gap_ <= 1e-10
    np.testing.assert_allclose(scaled.predict(X) / unit, plain.predict(X), atol=1e-4)


def prices(size):
    rng = np.random.default_rng(0)
    X = rng.uniform(0.5, 9, (100, 3))
    return X * size, X @ [[0.3], [0.5], [-0.2]] + 0.2 * rng.normal(size=(100, 1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("loss", "size", "unit"),
    [
        ("epsilon_svr", 1e5, 1.0),
        ("epsilon_svr", 1e7, 1.0),
        ("epsilon_ridge", 1e6, 1e6),
        ("huber", 1e6, 1e6),
        ("squared", 1e9, 1.0),
    ],
)
def test_a_linear_kernel_on_prices_is_certified(loss, size, unit, intercept):
    X, y = prices(size)
    model = OVKRegressor(kernel="linear", loss=loss, fit_intercept=intercept).fit(X, y * unit)
    assert model.dual_gap_ <= 1e-6
    # The penalty is negligible, so cvxpy may solve the problem in ordinary units under a tiny one.
    ordinary, _ = model.loss_._in_units(unit)
    optimum, _ = primal_reference(Linear()(X / size), y, ordinary, 1e-8, fit_intercept=intercept)
    residuals = np.abs(y - model.predict(X) / unit)
    assert ordinary.value(residuals).sum() == pytest.approx(optimum, rel=2e-6)


@pytest.mark.filterwarnings("error")
def test_large_inputs_with_holes_and_an_operator():
    X, y = prices(1e7)
    Y = np.hstack([y, y[::-1] / 10 + y])
    Y[::7, 0] = np.nan
    options = {"kernel": "linear", "missing": "skip", "operator": Separable(np.eye(2) + 1)}
    large = OVKRegressor(loss="cellwise_huber", **options).fit(X, Y)
    ordinary = OVKRegressor(loss="cellwise_huber", alpha=1e-6, **options).fit(X / 1e7, Y)
    np.testing.assert_allclose(large.predict(X), ordinary.predict(X / 1e7), atol=1e-3)


def test_a_column_that_the_kernel_loses_warns_and_the_remedy_works():
    X, y = prices(np.array([1e11, 1, 1]))
    with pytest.warns(ConvergenceWarning, match="standardise"):
        OVKRegressor(kernel="linear").fit(X, y)
    assert OVKRegressor(kernel="linear").fit(X / X.std(axis=0), y).dual_gap_ <= 1e-6


def test_an_exponential_loss_beyond_double_precision_gives_the_minimax_fit():
    X, Y, _ = data(30, 1)
    Y[7] = 1e6
    with pytest.warns(ConvergenceWarning, match="raise its scale"):
        model = OVKRegressor(kernel="linear", loss=losses.Exponential(1.0), alpha=1e-3).fit(X, Y)
    slopes, offset = cp.Variable(3), cp.Variable()
    least = 1e6 * minimise(cp.norm_inf(Y[:, 0] / 1e6 - X @ slopes - offset))
    assert model.dual_gap_ <= 1 and np.abs(Y - model.predict(X)).max() < 1.1 * least
    assert model.set_params(loss__scale=None).fit(X, Y).dual_gap_ <= 1e-6


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "loss",
    [losses.Pinball([0.02, 0.5, 0.9]), losses.Cellwise(losses.EpsilonSVR([0.0, 0.1, 0.3]))],
    ids=repr,
)
def test_the_interior_point_method_meets_the_reference(loss, intercept):
    X, Y, s = data(15, 3)
    Y[::4, 1] = np.nan
    K, A = Gaussian(0.5)(X[[*range(12), 0, 1, 2]]), np.ones((3, 3)) + np.diag([1, 0, 0])
    problem = DualProblem(SeparableGram(K, A), data_fit(loss, Y, s), 0.01, intercept)
    found = solve_by_interior_point(problem, 1e-9)
    assert found.converged and not found.coef[np.isnan(Y)].any()
    optimum, _ = cellwise_reference([(K, A)], Y, loss, 0.01, s, intercept)
    assert found.objective == pytest.approx(optimum, rel=1e-6)


def test_the_interior_point_method_leaves_exact_zeros_inside_the_tube():
    X, Y, _ = data(60, 1)
    problem = DualProblem(DenseGram(Gaussian(0.5)(X)), data_fit(LOSSES[3], Y), 0.1, True)
    interior, split = solve_by_interior_point(problem, 1e-9), solve_by_splitting(problem, 1e-9)
    np.testing.assert_array_equal(interior.coef == 0, split.coef == 0)
