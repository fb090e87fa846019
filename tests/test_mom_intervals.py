"""`mean_interval`: oracles, coverage, outliers and awkward inputs."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from kernelthesis import mean_interval
from kernelthesis.experiments import intervals
from kernelthesis.experiments.intervals import mean_coverage
from kernelthesis.mom.intervals import unseen_tail

rng = np.random.default_rng(0)
X, Y = rng.lognormal(size=80), rng.lognormal(size=3000)


@pytest.mark.parametrize("confidence", [0.8, 0.99])
def test_it_holds_the_intervals_of_student_and_welch(confidence):
    tests = {(): stats.ttest_1samp(X, 0), (0,): stats.ttest_ind(X, Y, equal_var=False)}
    for second, test in tests.items():
        low, high = test.confidence_interval(confidence)
        estimate, lower, upper = mean_interval(X, Y if second else None, confidence, random_state=0)
        assert estimate == pytest.approx((low + high) / 2)
        assert lower <= low + 1e-12 and high < upper


def test_a_long_normal_sample_gets_the_usual_interval():
    x = np.log(Y)
    expected = stats.ttest_1samp(x, 0).confidence_interval()
    assert_allclose(mean_interval(x, random_state=0)[1:], expected, atol=0.15 * stats.sem(x))


def test_coverage_against_the_peers():
    rng = np.random.default_rng(1)
    student, bootstrap, ours, *guarded = mean_coverage(rng.lognormal(-0.5, 1, (25, 500)), rng)
    assert ours["coverage"] >= max(student["coverage"], bootstrap["coverage"])
    assert ours["width"] < 1.2 * bootstrap["width"]
    assert min(row["coverage"] for row in guarded) >= 92


def test_a_tail_without_a_variance_is_covered_on_either_side():
    # 100 intervals, so the coverage has a standard error of 3 points. The bootstrap-t has 66%.
    samples = (1 + np.random.default_rng(3).pareto(1.2, (100, 500))) / 6
    sides = np.resize([1, -1], 100)
    _, lower, upper = np.transpose(
        [mean_interval(x, random_state=0) for x in sides[:, None] * samples]
    )
    assert np.mean((lower < sides) & (sides < upper)) >= 0.86


def test_a_hundred_values_are_enough_for_a_tail_without_a_variance():
    # 300 intervals leave 2 points of error. The bootstrap-t covers about 63%.
    samples = (1 + np.random.default_rng(5).pareto(1.2, (300, 100))) / 6
    _, lower, upper = np.transpose([mean_interval(x, random_state=0) for x in samples])
    assert np.mean((lower < 1) & (upper > 1)) >= 0.86


@pytest.mark.parametrize(("draw", "n"), [("normal", 20), ("normal", 50), ("exponential", 100)])
def test_a_short_light_tail_is_seldom_extrapolated(draw, n):
    samples = getattr(np.random.default_rng(6), draw)(size=(200, n))
    student_margins = stats.t.isf(0.025, n - 1) * stats.sem(samples, axis=1)
    unseen = np.array([unseen_tail(x, 0.95) for x in samples])
    assert np.mean(unseen > 2 * student_margins) < 0.1


@pytest.mark.parametrize("draw", ["normal", "exponential", "uniform", "poisson"])
def test_a_light_tail_is_not_extrapolated(draw):
    x = getattr(np.random.default_rng(4), draw)(size=500)
    _, lower, upper = mean_interval(x, random_state=0)
    assert upper - lower < 1.12 * 2 * 1.96 * stats.sem(x)


def test_samples_of_unequal_size_do_not_differ():
    rng = np.random.default_rng(2)
    pairs = [(rng.lognormal(0, 1.5, 100), rng.lognormal(0, 1.5, 1500)) for _ in range(40)]
    estimates, lower, upper = np.transpose([mean_interval(*pair, random_state=0) for pair in pairs])
    assert abs(estimates.mean()) < 3 * stats.sem(estimates)
    assert np.mean((lower < 0) & (upper > 0)) >= 0.85


@pytest.mark.parametrize("sign", [-1, 1])
def test_the_size_of_the_outliers_does_not_matter(sign):
    mild, huge = (
        mean_interval(np.append(Y, [sign * size] * 9), X, n_outliers=9, random_state=0)
        for size in (1e3, 1e308)
    )
    assert mild == huge and mild[1] < 0 < mild[2]


@pytest.mark.parametrize("n_outliers", [0, 3])
@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (1e200, 0), (1, 1e6)])
def test_units_and_origin(unit, origin, n_outliers):
    moved, plain = (
        np.array(mean_interval(x, n_outliers=n_outliers, random_state=0))
        for x in (unit * X + origin, X)
    )
    assert_allclose((moved - origin) / unit, plain, rtol=1e-6)


def test_containers_and_degenerate_samples():
    expected = mean_interval(X, random_state=0)
    for x in (X.tolist(), X[:, None], pd.Series(X, dtype="Float64"), np.ma.array(X)):
        assert mean_interval(x, random_state=0) == expected
    assert mean_interval([2.5] * 9, [1] * 5, n_outliers=1) == pytest.approx((1.5, 1.5, 1.5))
    for x in ([1, 2], [False] * 50 + [True]):
        estimate, lower, upper = mean_interval(x, random_state=0)
        assert -20 < lower < estimate < upper < 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1.0]}, "x has too few"),
        ({"x": np.ones((5, 2))}, "one column"),
        ({"y": [1, np.nan]}, "y contains NaN"),
        ({"y": pd.array([1, 2, None], dtype="Int64")}, "y contains NaN"),
        ({"x": np.ma.masked_greater(X, 3)}, "masked"),
        ({"x": da.from_array(X)}, "Dask"),
        ({"confidence": 95}, "confidence"),
        ({"n_outliers": -1}, "n_outliers"),
        ({"n_outliers": 20}, "at least 81"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mean_interval(**{"x": X} | arguments)


def test_the_experiment():
    tables = intervals(quick=True).tables
    assert [row["corrupted"] for row in tables["Coefficients, in per cent"]] == ["0%", "10%"]
    widths = {row["interval"]: row["width"] for row in tables["A log-normal mean, σ = 2"]}
    assert widths["mean_interval"] > widths["Student"]
