"""Survey estimates against Taylor linearisation, rounded margins, and thousands of levels."""

import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

from kernelthesis import calibrate, debias
from kernelthesis._core import memory
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.datasets import load_schools
from kernelthesis.experiments.schools import _stratified_draws
from kernelthesis.plots import plot_balance, plot_debiased

pytestmark = pytest.mark.filterwarnings("error")

COUNTS = {"home": {"a": 3000, "b": 5000, "c": 2000}, "age": 42.0}
SHARES = {"home": {"a": 0.3, "b": 0.5, "c": 0.2}, "age": 42.0}


@pytest.fixture(scope="module")
def poll():
    rng = np.random.default_rng(0)
    n = 240
    frame = pd.DataFrame({"home": rng.choice(list("abc"), n), "age": rng.normal(40, 10, n)})
    frame["d"] = rng.uniform(20, 60, n)
    frame["stratum"] = np.arange(n) % 3
    frame["cluster"] = np.arange(n) // 24
    frame["size"] = np.array([15, 40, 400])[frame.stratum]  # clusters in the population
    frame["area"] = rng.integers(12, size=n)
    frame["y"] = frame.age / 10 + (frame.home == "a") + rng.normal(size=n)
    frame["yes"] = rng.random(n) < expit(frame.y - 4.5)
    return frame


def taylor(poll, w, z, calibrated, clustered=True, fpc=True):
    """Return the standard error of Σ w z, as in a textbook."""
    if calibrated:
        A = np.c_[pd.get_dummies(poll.home), poll.age - 42].astype(float)
        A = A if calibrated == "size known" else A - w @ A / w.sum()
        z = z - A @ np.linalg.lstsq(A * np.sqrt(w)[:, None], z * np.sqrt(w), rcond=1e-10)[0]
    variance = 0
    for _, rows in poll.assign(t=w * z).groupby("stratum"):
        totals = rows.groupby("cluster").t.sum() if clustered else rows.t
        fraction = len(totals) / rows["size"].iloc[0] if fpc else 0
        variance += (1 - fraction) * len(totals) * totals.var(ddof=1)
    return np.sqrt(variance)


def design(poll, margins, **options):
    arguments = {"weights": "d", "strata": "stratum", "clusters": "cluster", "fpc": "size"}
    return calibrate(poll, margins, **arguments | options)


@pytest.mark.parametrize("margins", [None, COUNTS])
@pytest.mark.parametrize("fpc", [False, True])
@pytest.mark.parametrize("by", ["home", "area"])  # written out, and expanded
def test_totals_are_those_of_taylor_linearisation(poll, margins, fpc, by):
    result = design(poll, margins, fpc="size" if fpc else None)
    w = result.population_weights
    calibrated = margins and "size known"
    assert_allclose(w.sum(), 10_000 if margins else poll.d.sum())
    y = poll.y.to_numpy()
    assert_allclose(result.total(poll.y), [w @ y, taylor(poll, w, y, calibrated, fpc=fpc)])
    totals, errors = result.total(poll.y, by=poll[by])
    means, mean_errors = result.mean(poll.y, by=poll[by])
    for level in totals:
        inside = (poll[by] == level).to_numpy()
        expected = [w @ (y * inside), taylor(poll, w, y * inside, calibrated, fpc=fpc)]
        assert_allclose([totals[level], errors[level]], expected)
        z = inside * (y - means[level]) / (w @ inside)
        assert_allclose(mean_errors[level], taylor(poll, w, z, calibrated, fpc=fpc))


@pytest.mark.parametrize("bounds", [None, (0.5, 1.9)])
def test_a_size_from_the_weights_has_its_own_error(poll, bounds):
    def total(weights):
        result = design(poll, SHARES, weights=weights, fpc=None, bounds=bounds)
        return np.array([list(part.values()) for part in result.total(poll.y, by=poll.area)])

    units = poll.cluster + 10 * poll.stratum
    estimates, errors = total(poll.d)
    slopes = 1e6 * np.array([total(poll.d * (1 + 1e-6 * (units == c)))[0] for c in range(30)])
    slopes -= 1e6 * estimates
    variance = 10 * slopes.reshape(3, 10, -1).var(axis=1, ddof=1).sum(axis=0)
    assert_allclose(errors, np.sqrt(variance), rtol=1e-3)


@pytest.mark.parametrize("margins", [None, COUNTS])
def test_logistic_regression_is_that_of_taylor_linearisation(poll, margins):
    result = design(poll, margins)
    estimates, errors = result.regression(poll[["y", "home"]], poll.yes, family="binomial")
    X = np.c_[np.ones(len(poll)), poll.y, poll.home == "b", poll.home == "c"]
    w = result.population_weights
    p = expit(X @ estimates)
    scores = X * (poll.yes.to_numpy() - p)[:, None]
    assert_allclose(w @ scores / w.sum(), 0, atol=1e-10)
    linearised = scores @ np.linalg.inv((X.T * w * p * (1 - p)) @ X)
    assert_allclose(errors, [taylor(poll, w, z, margins and "size known") for z in linearised.T])


def test_logistic_regression_in_any_units_and_on_dask(poll):
    da = pytest.importorskip("dask.array")
    bias = np.exp(poll.age.to_numpy() / 30)
    x = poll.y.to_numpy()
    expected = np.array(debias(bias).regression(x, poll.yes, "binomial"))
    scaled = debias(bias).regression(1e150 * (x + 1e6), poll.yes, "binomial")
    assert_allclose(1e150 * np.array(scaled)[:, 1], expected[:, 1], rtol=1e-6)
    assert_allclose(
        debias(bias).regression(x, np.where(poll.yes, "Yes", "No"), "binomial"), expected
    )
    lazy = debias(da.from_array(bias, 150))
    assert_allclose(lazy.regression(da.from_array(x, 150), poll.yes, "binomial"), expected)


def test_logistic_regression_refuses_what_has_no_answer(poll):
    result = calibrate(poll)
    for X, y, message in [
        (poll[["age", "y"]], poll.age > 40, r"\['age'.*separation"),
        (poll[["age", "home"]], poll.yes & (poll.home != "c"), r"\['home=c'\].*separation"),
        (poll[["age"]], poll.age > 0, "y is constant"),
        (poll[["age"]], poll.yes + 1, "between 0 and 1"),
        (poll[["age"]], poll.yes.where(poll.age > 30), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.regression(X, y, family="binomial")
    with pytest.raises(ValueError, match="family must be"):
        result.regression(poll.age, poll.yes, family="poisson")


def test_every_form_of_fpc(poll):
    sizes = np.array([100, 400, 4000])
    by_row = sizes[poll.stratum]
    weights = by_row / 80
    error = taylor(poll.assign(size=by_row), weights, poll.y, None, clustered=False)
    for options in [
        {"fpc": by_row},
        {"fpc": 80 / by_row},
        {"fpc": dict(enumerate(sizes))},
        {"fpc": pd.Series(sizes)[::-1]},
        {"fpc": True, "weights": weights},
        {"fpc": True, "weights": weights / 1e4, "population_size": 4500},
    ]:
        total = calibrate(poll, strata="stratum", **options).total(poll.y)
        assert_allclose(total, [weights @ poll.y, error])
    simple = [poll.y.mean(), poll.y.sem() * np.sqrt(0.75)]
    for options in {"fpc": 960}, {"fpc": 0.25}, {"fpc": True, "population_size": 960}:
        assert_allclose(calibrate(poll, **options).mean(poll.y), simple)
    assert_allclose(calibrate(poll, fpc=240).total(poll.y), [poll.y.sum(), 0])


def test_a_stratum_seen_whole_may_have_one_row(poll):
    result = calibrate(poll, strata=poll.index == 0, fpc={True: 1, False: 2390})
    assert_allclose(result.total(poll.y)[1], 2390 * poll.y[1:].sem() * np.sqrt(0.9))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fpc": 100}, "fpc is 100 for the 240 rows"),
        ({"fpc": "size"}, "fpc varies within a stratum"),
        ({"fpc": 1000, "strata": "stratum"}, "several strata"),
        ({"fpc": {0: 900, 1: 900}, "strata": "stratum"}, "no figure for the stratum 2"),
        ({"fpc": True}, "fpc=True needs"),
        ({"population_size": -1}, "population_size must be"),
        ({"margins": COUNTS, "population_size": 20_000}, "the margins count 10,000"),
        ({}, "needs the population's size"),
        ({"margins": SHARES}, "needs the population's size"),
        ({"margins": {"home": {"a": 30, "b": 50, "c": 20}}}, "needs the population's size"),
        ({"weights": np.linspace(0.5, 1.5, 240)}, "needs the population's size"),
    ],
)
def test_sizes_that_are_unknown_or_impossible(poll, options, message):
    with pytest.raises(ValueError, match=message):
        calibrate(poll, **options).total(poll.y)


@pytest.mark.needs_data("schools")
def test_intervals_cover_on_repeated_samples_of_schools():
    for row in _stratified_draws(load_schools().population, 300, np.random.default_rng(0)):
        # 300 draws measure a coverage to within 0.038, and a spread to 12%, at three deviations.
        assert abs(row["95% interval covers"] - 0.95) < 0.038
        assert_allclose(row["standard error"], row["its spread"], rtol=0.12)


def test_errors_hold_with_three_rows_for_each_level():
    rng = np.random.default_rng(0)
    level = np.arange(600) % 200
    result = calibrate(level, {0: dict.fromkeys(range(200), 50)})
    means, errors = result.mean(level[:, None] % 7 + rng.normal(size=(600, 400)))
    assert_allclose(errors.mean(), 1 / np.sqrt(600), rtol=0.06)  # uncorrected, 18% too small
    assert np.mean(np.abs(means - np.mean(level % 7)) < 1.96 * errors) > 0.91


@pytest.fixture(scope="module")
def crossed():
    age, sex, area = np.random.default_rng(0).integers(2, size=(3, 400))
    age = pd.Series(np.array(["young", "old"])[age])
    sex = pd.Series(np.array([" f", " m"])[sex])
    area = pd.Series(np.array([" n", " s"])[area])
    return pd.DataFrame(
        {"age": age, "by sex": age + sex, "by area": age + area, "rest": sex + area}
    )


def tables(young):
    return {
        "by sex": {"young f": 26_117, "young m": 27_000, "old f": 24_883, "old m": 22_000},
        "by area": {
            "young n": 20_000,
            "young s": young - 20_000,
            "old n": 21_000,
            "old s": 79_000 - young,
        },
    }


def test_rounding_is_reconciled(crossed):
    young = crossed.age == "young"
    assert_allclose(calibrate(crossed, tables(53_118)).total(young)[0], 53_117.5, rtol=1e-9)
    more = {
        "age": {"young": 0.531, "old": 0.469},
        "rest": {" f n": 21_001, " f s": 30_000, " m n": 20_000, " m s": 29_000},
    }
    result = calibrate(crossed, tables(53_118) | more)
    assert result.converged and abs(result.total(young)[0] - 53_117) < 17
    assert_allclose(result.population_weights.sum(), 100_000, atol=1)
    thirds = calibrate([0, 1, 2, 2], {0: dict.fromkeys(range(3), 0.33)})
    assert_allclose(thirds.weights, np.array([2, 2, 1, 1]) / 6)


def test_a_larger_difference_names_the_tables_the_level_and_the_counts(crossed):
    message = (
        r"'by sex' has 53,117 for 'young f', 'young m', and 'by area' has 53,218 for 'young n'"
    )
    with pytest.raises(ValueError, match=message):
        calibrate(crossed, tables(53_218))


@pytest.mark.parametrize("bounds", [None, (0.6, 1.6)])
def test_many_levels_give_what_few_do(bounds, monkeypatch):
    rng = np.random.default_rng(0)
    sample = {"a": np.arange(4000) % 200, "b": rng.integers(120, size=4000), "x": rng.random(4000)}
    sample["region"] = sample["a"] // 50
    kept = rng.random(8000) < 0.7
    reference = {name: np.tile(values, 2)[kept] for name, values in sample.items()}
    labels = dict.fromkeys(["a", "b", "region"], "category")
    frames = [pd.DataFrame(table).astype(labels) for table in (sample, reference)]
    y = rng.normal(size=4000) + sample["a"] / 50

    def figures():
        result = calibrate(frames[0], reference=frames[1], bounds=bounds)
        _, errors = result.mean(y, by=np.arange(4000) % 13)
        return np.r_[result.weights * 4000, result.mean(y), list(errors.values())]

    wide = figures()
    monkeypatch.setattr("kernelthesis.bias.features.DENSE_LEVELS", 1000)
    assert_allclose(wide, figures(), rtol=1e-6)


def test_many_levels_out_of_reach_are_refused():
    level = np.arange(2000) % 500
    margins = {"level": dict.fromkeys(range(500), 10), "high": 0.7}
    with pytest.raises(ValueError, match="'level', 'high' together"):
        calibrate({"level": level, "high": level >= 250}, margins)


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("lazy", [False, True])
def test_many_subgroups_after_debias(poll, clustered, lazy):
    bias = np.c_[np.ones(240), np.exp(poll.age / 20), poll.age]
    options = {"source": poll.stratum, "clusters": poll.cluster if clustered else None}
    result = debias(bias, **options)
    many = debias(pytest.importorskip("dask.array").from_array(bias, 100), **options)
    _, errors = (many if lazy else result).mean(poll[["y", "age"]], by=poll.area)
    for area in 0, 7:
        expected = result.mean(poll[["y", "age"]], by=poll.area == area)[1][True]
        assert_allclose(errors[area], expected)


def test_memory_grows_with_the_rows_alone():
    area = np.arange(40_000) % 4000
    y = np.random.default_rng(0).normal(size=len(area))
    margins = {0: dict(enumerate(np.linspace(50, 150, 4000)))}
    result = calibrate(y, {0: 0.1})
    assert peak_bytes(lambda: calibrate(area, margins).mean(y)) < 2e7
    assert peak_bytes(lambda: result.mean(y, by=area)) < 2e7
    levels = np.arange(1, 100) / 100
    assert peak_bytes(lambda: result.quantile(y, levels)) < 1.2e8  # unbatched, twice as much
    assert_allclose(np.array(result.quantile(y, levels))[:, 49], result.quantile(y, 0.5))


def test_too_many_samples_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 4e9)
    with pytest.raises(ValueError, match=r"9,000 samples needs about .* GB"):
        debias(sparse.eye_array(9000, format="csr"), np.arange(9000))


def test_every_spelling_of_a_column(poll):
    age = poll.age.round(2)
    expected = calibrate({"age": age}, reference={"age": age[:60] + 2}, kernel="rbf").weights
    for spell in (lambda v: Decimal(f"{v:.2f}"), lambda v: f"${v:.2f}"):
        result = calibrate(
            [{"age": spell(v)} for v in age],
            reference={"age": (age[:60] + 2).map(spell)},
            kernel="rbf",
        )
        assert_allclose(result.weights, expected, rtol=1e-5)
    X = np.c_[age, poll.yes]
    for container in sparse.csr_array, sparse.coo_matrix:
        result = calibrate(container(X), reference=container(X[:60]))
        assert_allclose(result.weights, calibrate(X, reference=X[:60]).weights)


def test_dates_as_levels_and_as_means():
    days = pd.Series(pd.to_datetime(["2023-01-28"] * 3 + ["2023-02-01"]))
    margins = {"day": {date(2023, 1, 28): Decimal("0.5"), date(2023, 2, 1): 0.5}}
    for column in days, days.dt.date, days.dt.strftime("%d/%m/%Y"), days.to_numpy("M8[D]"):
        for asked in margins, {"day": date(2023, 1, 30)}:
            assert_allclose(calibrate({"day": column}, asked).weights, np.array([1, 1, 1, 3]) / 6)


def test_levels_neither_merge_nor_split():
    result = calibrate(np.zeros(20))
    y = np.arange(20.0)
    for labels, n_levels in [
        (["town"] * 11 + ["Town"] + ["Caf\u00e9", "Cafe\u0301"] * 4, 2),
        (["1", "1.0"] * 10, 2),
        (pd.array([2**53, 2**53 + 1] * 10, dtype="Int64"), 2),
        (pd.Categorical(["low", "high"] * 10, ["low", "mid", "high"], ordered=True), 2),
    ]:
        assert len(result.mean(y, by=labels)[0]) == n_levels
    da = pytest.importorskip("dask.array")
    labels = np.array(["town"] * 11 + ["Town"] + ["city"] * 8)
    lazy = debias(da.ones(20, chunks=11)).mean(y, by=da.from_array(labels, 11))
    assert lazy[0] == pytest.approx({"city": 15.5, "town": 5.5})


def test_a_sorted_column_is_not_paired_by_position(poll):
    shuffled = poll.sample(frac=1, random_state=0)
    result = pickle.loads(pickle.dumps(calibrate(poll, COUNTS)))
    for question in [
        lambda: result.mean(shuffled.y),
        lambda: result.total(poll.y, by=shuffled.home),
        lambda: result.quantile(shuffled.y, 0.5),
        lambda: result.regression(shuffled[["age"]], poll.y),
        lambda: result.balance(shuffled, COUNTS),
        lambda: plot_debiased(result, shuffled.y),
        lambda: calibrate(poll, weights=shuffled.d),
        lambda: calibrate(poll, clusters=shuffled.cluster),
        lambda: debias(poll[["d", "age"]], shuffled.stratum % 2),
        lambda: debias(poll.d).mean(shuffled.y),
    ]:
        with pytest.raises(ValueError, match="same labels in another order"):
            question()
    assert result.mean(poll.y.set_axis(poll.index + 1000)) == result.mean(poll.y)


def test_names_stay_text_in_plots():
    name = "$_$ a_b $"
    result = calibrate({name: ["$x_$", "b", "b"]}, {name: {"$x_$": 0.5, "b": 0.5}})
    for ax in plot_balance(result), plot_debiased(result, pd.Series([1, 2, 3], name="$_$")):
        ax.figure.canvas.draw()
    assert ax.get_xlabel() == "$_$"


def test_a_table_kernel_matches_text_levels_and_gaps():
    rng = np.random.default_rng(0)
    n = 1600
    words = np.array(["good cheap fast small blue".split(), "bad dear slow large red".split()])
    tone = rng.integers(2, size=n)
    people = pd.DataFrame({"x": rng.normal(size=n), "home": rng.choice(["town", "farm"], n)})
    people["note"] = [" ".join(rng.choice(words[k], 7)) for k in tone]
    people["y"] = people.x + tone + (people.home == "town")
    seen = rng.random(n) < expit(1.5 * people.y - 1.5)
    people.loc[::20, "x"] = np.nan
    reference = people[["note", "x", "home"]][:400]
    sample = people[seen]
    result = calibrate(sample, reference=reference, kernel="table")
    truth = people.y[:400].mean()
    assert abs(result.mean(sample.y)[0] - truth) < 0.25 * (sample.y.mean() - truth)
    ratios = pickle.loads(pickle.dumps(result))._fit.ratios(sample.to_dict("list"))
    assert_allclose(ratios, len(sample) * result.weights, rtol=1e-3)
