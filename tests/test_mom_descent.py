"""The descent loop, on problems whose answers are known."""

import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning

from kernelthesis import mom_descent


def centre_of(x):
    """Return the risk and the gradient of the squared distance to the rows of `x`."""
    return (
        lambda u, blocks: np.sum((u - x[blocks]) ** 2, axis=-1).mean(axis=1),
        lambda u, block: 2 * (u - x[block.ravel()].mean(axis=0)),
    )


@pytest.fixture
def cloud():
    return np.random.default_rng(0).normal(3.0, 1.0, size=(600, 2))


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_one_block_finds_the_mean_in_any_unit(cloud, unit):
    solution = mom_descent(*centre_of(unit * cloud), [0, 0], 600, 1)
    assert solution.converged
    assert solution.coef == pytest.approx(unit * cloud.mean(axis=0), rel=1e-5, abs=0)
    assert solution.objective == pytest.approx(unit**2 * cloud.var(axis=0).sum(), rel=1e-8, abs=0)
    assert len(solution.history) == solution.n_iter
    assert np.all(solution.row_weights == 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_projection_gives_nonnegative_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(40, 6)), rng.normal(size=40)
    solution = mom_descent(
        lambda u, blocks: np.mean((A[blocks] @ u - b[blocks]) ** 2, axis=1),
        lambda u, block: 2 * A[block].T @ (A[block] @ u - b[block]) / len(block),
        -np.ones(6),
        40,
        1,
        lambda u: np.maximum(u, 0),
        tol=1e-8,
    )
    assert solution.coef.min() >= 0
    assert solution.coef == pytest.approx(nnls(A, b)[0], abs=1e-6)


def test_a_kink_and_a_scalar_start():
    x = np.random.default_rng(0).exponential(size=101)
    solution = mom_descent(
        lambda u, blocks: np.abs(u - x[blocks]).mean(axis=1),
        lambda u, block: np.sign(u - x[block]).mean(),
        5.0,
        101,
        1,
        tol=1e-4,
    )
    assert solution.coef == pytest.approx(np.median(x), abs=1e-3)


@pytest.mark.parametrize("band", [None, 0.1])
@pytest.mark.parametrize("wild", [1e3, 1e100, np.inf, np.nan])
def test_outliers_are_shunned_whatever_they_hold(cloud, band, wild):
    cloud[:10] = wild
    solution = mom_descent(*centre_of(cloud), [0, 0], 600, 31, band=band, random_state=0)
    assert solution.coef == pytest.approx(cloud[10:].mean(axis=0), abs=0.05)
    assert np.flatnonzero(solution.row_weights < 0.1).tolist() == list(range(10))


def test_a_negative_risk_is_no_obstacle(cloud):
    risk, gradient = centre_of(cloud)
    solution = mom_descent(lambda u, b: risk(u, b) - 50, gradient, [0, 0], 600, 5, random_state=0)
    assert solution.coef == pytest.approx(cloud.mean(axis=0), abs=0.05)
    assert np.all((solution.row_weights > 0) & (solution.row_weights <= 1))


def test_the_gradient_gets_the_median_block(cloud):
    risk, gradient = centre_of(cloud)
    medians, shapes = [], set()

    def recording(u, blocks):
        medians.append(np.median(risk(u, blocks)))
        return risk(u, blocks)

    def checking(u, block):
        shapes.add(block.shape)
        assert risk(u, block[None])[0] == pytest.approx(medians[-1])
        return gradient(u, block)

    mom_descent(recording, checking, [0, 0], 600, 7, random_state=0)
    assert shapes == {(85,)}


def test_an_optimal_start_stays(cloud):
    solution = mom_descent(*centre_of(cloud), cloud.mean(axis=0), 600, 1)
    assert solution.coef == pytest.approx(cloud.mean(axis=0), abs=1e-7)


@pytest.mark.parametrize("max_iter", [1, 20, 50])
def test_running_out_of_steps_warns(cloud, max_iter):
    with pytest.warns(ConvergenceWarning, match="relative gradient norm"):
        solution = mom_descent(*centre_of(cloud), [0, 0], 600, 11, max_iter=max_iter)
    assert (solution.n_iter, solution.converged) == (max_iter, False)


def test_the_start_is_not_changed(cloud):
    start = np.full(2, 9.0)
    mom_descent(*centre_of(cloud), start, 600, 1, lambda u: np.minimum(u, 1, out=u))
    assert np.all(start == 9)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_blocks", 0),
        ("n_blocks", 601),
        ("n_samples", 2.5),
        ("band", 0.5),
        ("tol", -1),
        ("max_iter", 0),
        ("start", [np.nan, 0]),
        ("risk", lambda u, blocks: 1.0),
        ("risk", lambda u, blocks: np.full(len(blocks), np.nan)),
        ("gradient", lambda u, block: np.zeros(3)),
        ("gradient", lambda u, block: np.full(2, np.inf)),
    ],
)
def test_a_bad_argument_is_named(cloud, name, value):
    risk, gradient = centre_of(cloud)
    good = {"risk": risk, "gradient": gradient, "start": [0, 0], "n_samples": 600, "n_blocks": 5}
    with pytest.raises(ValueError, match=name):
        mom_descent(**good | {name: value})
