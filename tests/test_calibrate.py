"""`calibrate` and the statistics, against cvxpy, R's survey, finite differences and simulation."""

import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from kernelthesis import calibrate, debias
from kernelthesis.kernels import Spectrum
from kernelthesis.plots import plot_balance
from kernelthesis.reference import calibration_reference

pytestmark = pytest.mark.filterwarnings("error")

MARGINS = {"home": {"a": 300, "b": 500, "c": 200}, "sex": {0: 480, 1: 520}, "age": 43.0}
TARGET = np.array([0.3, 0.5, 0.52, 43])


@pytest.fixture(scope="module")
def poll():
    rng, n = np.random.default_rng(0), 120
    frame = pd.DataFrame({"home": rng.choice(list("abc"), n), "sex": rng.integers(2, size=n)})
    frame = frame.assign(age=rng.normal(40, 10, n), d=rng.uniform(1, 3, n))
    frame = frame.assign(stratum=np.arange(n) % 2, cluster=np.arange(n) // 12)
    return frame.assign(y=frame.age / 10 + (frame.home == "a") + rng.normal(size=n))


def indicators(frame):
    return np.c_[frame.home == "a", frame.home == "b", frame.sex, frame.age]


@pytest.fixture(scope="module")
def schools():
    """California's schools, with the answers of R's survey, from copies kept as CSV."""
    folder = Path(os.environ.get("KERNELTHESIS_DATA", "")).parent / "tidy" / "schools"
    if not folder.is_dir():
        pytest.skip("needs the schools tables, in tidy/schools beside KERNELTHESIS_DATA")
    tables = {path.name.partition(".")[0]: pd.read_csv(path) for path in folder.iterdir()}
    return tables | {
        "margins": {k: tables["apipop"][k].value_counts() for k in ("stype", "sch.wide")}
    }


def test_the_answers_of_r_survey(schools):
    strat, clus = schools["apistrat"], schools["apiclus1"]
    raked = calibrate(clus, schools["margins"], weights="pw", clusters="dnum")
    ours = [
        calibrate(strat, weights="pw", strata="stype").mean(strat.api00),
        calibrate(clus, weights="pw", clusters="dnum").mean(clus.api00),
        raked.mean(clus.api00),
        [part["H"] for part in raked.mean(clus.api00, by=clus.stype)],
        raked.quantile(clus.api00, 0.5),
        [part[1] for part in raked.regression(clus[["meals"]], clus.api00)],
    ]
    estimates, errors = np.transpose(ours)
    assert_allclose(estimates, schools["survey"].estimate, rtol=1e-6)
    assert np.all(np.abs(errors / schools["survey"].stderr - 1) < [*[0.03] * 4, 0.15, 0.03])


def test_raked_draws_of_schools_cover(schools):
    pop, rng = schools["apipop"], np.random.default_rng(0)
    columns = {name: pop[name].to_numpy(str) for name in schools["margins"]}
    chances = softmax(0.9 * (columns["stype"] == "H") + 0.8 * (columns["sch.wide"] == "No"))
    y, covered = pop.api00.to_numpy(), []
    for rows in rng.choice(len(pop), (500, 400), p=chances):
        result = calibrate({k: v[rows] for k, v in columns.items()}, schools["margins"])
        estimate, error = result.mean(y[rows])
        covered.append(abs(estimate - y.mean()) < 1.96 * error)
    assert 0.92 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize("bounds", [None, (0.4, 2.0), (None, 1.8), (0.5, None)])
def test_matches_cvxpy(poll, bounds):
    result = calibrate(poll, MARGINS, weights="d", bounds=bounds)
    low, high = bounds or (0, None)
    expected = calibration_reference(indicators(poll), TARGET, poll.d.to_numpy(), (low or 0, high))
    assert_allclose(result.weights, expected, rtol=1e-3)
    assert_allclose(result.weights @ indicators(poll), TARGET, rtol=1e-9)
    ratios = result.weights / poll.d * poll.d.sum()
    assert bounds is None or np.isclose(ratios.min(), low or 0) or np.isclose(ratios.max(), high)
    assert result.converged and result.certificate <= 1e-10


def test_the_kernel_form_matches_cvxpy(poll):
    # The linear kernel's landmarks span the whole space, so its features are known.
    X = poll[["age", "y"]].to_numpy()
    sample, reference = X[:80], X[80:] + np.array([4, 0])
    result = calibrate(sample, reference=reference, kernel=lambda A, B: A @ B.T)
    expected = calibration_reference(sample, reference.mean(0), np.ones(80), alpha=result.alpha)
    assert_allclose(result.weights, expected, rtol=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_refuses_exactly_what_a_linear_program_cannot_reach(seed):
    warnings.filterwarnings("ignore", "The effective sample")
    rng = np.random.default_rng(seed)
    X, m = rng.normal(size=(25, 4)) ** 3, rng.normal(size=4) * 0.8
    bounds = (0.2, 4) if seed % 2 else (0, None)
    feasible = linprog(np.zeros(25), A_eq=np.c_[np.ones(25), X].T / 25, b_eq=[1, *m], bounds=bounds)
    if feasible.success:
        assert_allclose(calibrate(X, dict(enumerate(m)), bounds=bounds).weights @ X, m, atol=1e-8)
    else:
        with pytest.raises(ValueError, match="No weights"):
            calibrate(X, dict(enumerate(m)), bounds=bounds)


def statistics(result, frame):
    by = result.mean(frame.y, by=frame.age > 40)
    line = result.regression(frame[["age", "sex"]], frame.y)
    return np.c_[result.mean(frame.y), [list(part.values()) for part in by], line]


@pytest.mark.parametrize("bounds", [None, (0.4, 2.0)])
def test_errors_are_those_of_the_infinitesimal_jackknife(poll, bounds):
    def fit(weights):
        design = {"weights": weights, "strata": "stratum", "clusters": "cluster"}
        return statistics(calibrate(poll, MARGINS, bounds=bounds, **design), poll)

    units = poll.cluster + 10 * poll.stratum
    slopes = [fit(poll.d * (1 + 1e-5 * (units == c)))[0] for c in range(20)] - fit(poll.d)[0]
    variance = 10 * (1e5 * slopes).reshape(2, 10, -1).var(axis=1, ddof=1).sum(axis=0)
    assert_allclose(fit(poll.d)[1], np.sqrt(variance), rtol=1e-3)


def test_clusters_in_debias_undo_repeated_rows(poll):
    bias, source = np.c_[np.ones(120), np.exp(poll.age / 20)], poll.stratum.to_numpy()
    rows, expected = np.repeat(np.arange(120), 500), debias(bias, source)  # more than one block
    result = debias(bias[rows], source[rows], clusters=rows // 2)  # a label is reused by samples
    assert_allclose(statistics(result, poll.iloc[rows]), statistics(expected, poll), rtol=1e-7)
    assert_allclose(result.quantile(poll.y[rows], [0.3]), expected.quantile(poll.y, [0.3]))
    assert result.degrees_of_freedom == expected.degrees_of_freedom == 118
    with pytest.raises(ValueError, match="sample 1 has a single cluster"):
        debias(bias, source, clusters=np.where(source, 0, np.arange(120)))


def test_statistics_on_dask(poll):
    dd, dask = pytest.importorskip("dask.dataframe"), pytest.importorskip("dask")
    frame = poll.assign(one=1.0, tilt=np.exp(poll.age / 20), cluster=poll.cluster.astype(str))
    with dask.config.set(scheduler="synchronous"):
        lazy = dd.from_pandas(frame, npartitions=2).shuffle("sex", shuffle_method="disk")
        local, remote = (
            debias(f[["one", "tilt"]], f.stratum, clusters=f.cluster) for f in (frame, lazy)
        )
        assert_allclose(statistics(remote, lazy), statistics(local, frame), rtol=1e-8)
        with pytest.raises(ValueError, match="cannot run on Dask"):
            remote.quantile(lazy.y, 0.5)
        with pytest.raises(ValueError, match="Dask"):
            calibrate(lazy, MARGINS)


def test_without_targets_the_figures_are_the_textbook_ones(poll):
    result, y = calibrate(poll), poll.y.to_numpy()
    assert_allclose(result.mean(y), [y.mean(), poll.y.sem()])
    levels = [0.1, 0.25, 0.5, 0.9]
    assert_array_equal(result.quantile(y, levels)[0], np.quantile(y, levels, method="inverted_cdf"))
    X = np.c_[np.ones(120), poll.age, poll.sex]
    hat = np.linalg.pinv(X)
    sandwich = np.linalg.norm(hat * (y - X @ hat @ y), axis=1) * np.sqrt(120 / 119)
    assert_allclose(result.regression(X[:, 1:], y), [hat @ y, sandwich])
    assert calibrate(poll, strata="home").mean(poll.home == "a")[1] < 1e-8


def test_the_error_of_a_median_is_steady():
    draws = np.random.default_rng(0).normal(size=(100, 2000))
    errors = [calibrate(x).quantile(x, 0.5)[1] for x in draws] / np.sqrt(np.pi / 2 / 2000)
    # Woodruff's interval alone holds 88 rows here, and would vary by 0.11.
    assert abs(errors.mean() - 1) < 0.03 and errors.std() < 0.08


def test_intervals_cover_with_a_reference():
    rng, scores = np.random.default_rng(0), []
    for _ in range(300):
        x, reference = rng.normal(0.5, 1, 500), rng.normal(size=150)
        y, result = x + rng.normal(size=500), calibrate(x, reference=reference)
        figures = np.array([result.mean(y), result.quantile(y, 0.5)])
        scores.append(figures[:, 0] / figures[:, 1])
    # Three standard deviations, over 300 draws.
    assert_allclose(np.mean(np.abs(scores) < 1.96, axis=0), 0.95, atol=0.038)


def test_a_kernel_removes_a_bias_that_is_not_linear():
    rng, errors = np.random.default_rng(0), []
    for _ in range(5):
        X, reference = rng.normal(size=(2500, 2)), rng.normal(size=(500, 2))
        X = X[rng.random(2500) < 0.05 + 0.9 * expit(1.5 - X[:, 0] ** 2 - X[:, 1] ** 2 + X[:, 0])]
        labels = np.arange(len(X) + 500) >= len(X)
        odds = LogisticRegression().fit(np.r_[X, reference], labels).decision_function(X)
        weights = np.c_[np.full(len(X), 1 / len(X)), softmax(odds)]
        weights = np.c_[weights, calibrate(X, reference=reference, kernel="rbf").weights]
        errors.append(np.sum(X**2, axis=1) @ weights - np.sum(reference**2, axis=1).mean())
    raw, logistic, kernel = np.abs(np.mean(errors, axis=0))
    assert kernel < 0.2 * raw and kernel < logistic


def test_a_kernel_takes_text_columns_and_objects(poll):
    reference = poll[["home", "age"]].iloc[:60].query("home != 'c'")
    result = calibrate(poll, reference=reference, kernel="rbf", bounds=(0.01, 5))
    assert result.mean(poll.home == "c")[0] < 0.03 and result.alpha > 0
    assert pickle.loads(pickle.dumps(result)).mean(poll.y) == result.mean(poll.y)
    words = ["aaab"] * 30 + ["bbba"] * 10
    result = calibrate(words, reference=["aaab", "bbba"] * 20, kernel=Spectrum(2))
    assert abs(result.weights[:30].sum() - 0.5) < 0.01


def test_containers_agree(poll):
    expected, three = calibrate(poll, MARGINS).weights, poll[list(MARGINS)]
    numbered = dict(enumerate(MARGINS.values()))
    shares = MARGINS | {"sex": pd.Series({1: 0.52, 0: 0.48, 2: 0})}
    for sample, margins in [
        (three.to_dict("list"), shares),
        (three.convert_dtypes(), MARGINS),
        (three.astype({"home": "category", "sex": bool}), MARGINS),
        (three.to_records(index=False), MARGINS),
        (three.to_numpy(), numbered),
        (three.to_numpy().tolist(), numbered),
        (three.assign(age=1e9 + three.age), MARGINS | {"age": 1e9 + 43}),
        (three.assign(age=1e-200 * three.age), MARGINS | {"age": 43e-200}),
        (
            three.assign(twin=three.home, fixed=0.1),
            MARGINS | {"twin": shares["home"], "fixed": 0.1},
        ),
    ]:
        assert_allclose(calibrate(sample, margins).weights, expected, rtol=1e-6)


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_a_reference_is_matched_by_name(poll, library):
    library = pytest.importorskip(library)
    table = getattr(library, "DataFrame", None) or library.table
    reference = poll[["age", "home", "sex"]].iloc[:50]
    result = calibrate(table(poll.to_dict("list")), reference=table(reference.to_dict("list")))
    assert_allclose(result.weights @ indicators(poll), indicators(reference).mean(axis=0))


def test_dates_mean_the_same_in_any_unit(poll):
    days = np.datetime64("2020-01-01") + poll.age.to_numpy().astype("m8[D]")
    result = calibrate({"t": days.astype("M8[ms]")}, reference={"t": days[:40].astype("M8[us]")})
    assert_allclose(result.weights @ days.astype(float), days[:40].astype(float).mean(), rtol=1e-12)


def test_weight_zero_removes_a_row(poll):
    result = calibrate(poll, MARGINS, weights=np.arange(120) < 100)
    expected = calibrate(poll[:100], MARGINS)
    assert_allclose(result.weights, np.r_[expected.weights, np.zeros(20)], rtol=1e-8)
    assert result.quantile(poll.y, 0.99)[0] == expected.quantile(poll.y[:100], 0.99)[0]


def test_many_margins_are_merged_without_loss():
    codes = np.random.default_rng(0).integers(5, size=(30_000, 10))
    codes[7, 0] = 5  # a level that a thin slice of the rows misses
    shares = dict(enumerate([0.1, 0.15, 0.2, 0.25, 0.3]))
    margins = dict.fromkeys(range(10), shares) | {0: shares | {0: 0.0999, 5: 0.0001}}
    result = calibrate(codes, margins)
    for column, margin in margins.items():
        assert_allclose(
            np.bincount(codes[:, column], result.weights), [*margin.values()], rtol=1e-9
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"margins": {"home": {"a": 1, "b": 1, "c": 1, "z": 1}}},
            "'z' of 'home' is in the margins",
        ),
        ({"margins": {"home": {"a": 1, "b": 1}}}, "'c' of 'home' is in the sample"),
        ({"margins": {"home": {"a": 1, "b": 1, "c": 0}}}, "'c' of 'home' is in the sample"),
        (
            {"margins": MARGINS | {"sex": {0: 450, 1: 450}}},
            "different totals: 1,000 for 'home', 900",
        ),
        ({"margins": {"sex": {0: 0.5, 1: 0.4}}}, "total of 0.9"),
        ({"margins": {"sex": {0: 0.5, 1: 0.7}}}, "total of 1.2"),
        ({"margins": {"sex": {0: -1, 1: 2}}}, r"margins\['sex'\]\[0\]"),
        ({"margins": {"age": np.nan}}, r"margins\['age'\]"),
        ({"margins": {"age": 99}}, "reach the mean 99 for 'age'"),
        ({"margins": {"home": 0.5}}, "'home' of sample holds.*not a number"),
        ({"margins": {"height": 1}}, "no column 'height'"),
        ({"margins": [0.5]}, "margins must map"),
        (
            {"margins": MARGINS | {"stratum": 0.5, "twin": 0.50001}},
            "for 'stratum', 'twin' together",
        ),
        (
            {"margins": {"age": 55, "sex": 0.5}, "bounds": (0.5, 2)},
            "bounds.*targets for 'age'. Widen",
        ),
        ({"reference": {"age": [40, 41]}}, "not both"),
        ({"margins": None, "reference": {"home": list("abcz")}}, "'z'.*in the reference.*kernel"),
        ({"margins": None, "reference": {"age": [40, None]}}, "'age' of reference is missing"),
        ({"margins": None, "reference": {"age": [40]}}, "one row"),
        ({"margins": None, "reference": np.ones((5, 2))}, "columns and reference 2"),
        ({"kernel": "rbf"}, "needs a reference"),
        ({"bounds": (1.2, 3)}, "lower of bounds"),
        ({"bounds": (0, 0.5)}, "upper of bounds"),
        ({"bounds": 3}, "pair"),
        ({"weights": -np.ones(120)}, "negative"),
        ({"weights": np.ones(3)}, "weights has 3 rows"),
        ({"weights": "pw"}, "weights is 'pw'"),
        ({"strata": "home", "clusters": "home"}, "stratum '.' has a single cluster"),
        ({"clusters": [1, 2]}, "clusters has shape"),
        ({"clusters": [None] + [1] * 119}, "clusters is missing.*row 0"),
        ({"sample": {"age": []}}, "0 rows"),
    ],
)
def test_refusals_name_the_cause(poll, change, message):
    with pytest.raises(ValueError, match=message):
        calibrate(**{"sample": poll.assign(twin=poll.stratum), "margins": MARGINS, **change})


@pytest.mark.parametrize("margin", [0.5, {0: 0.5, 1: 0.5}])
def test_missing_values_are_located(margin):
    masked, nullable = np.ma.masked_equal([0, 1, 9], 9), pd.Series([0, 1, None], dtype="Int64")
    for column in [0, 1, None], np.array([0, 1, np.nan]), masked, nullable, [0, 1, pd.NA]:
        with pytest.raises(ValueError, match=r"'x' of sample is missing.*row 2"):
            calibrate({"x": column}, {"x": margin})


def test_a_collapse_warns_and_the_remedies_work():
    rng = np.random.default_rng(0)
    level = np.r_[0, 0, rng.integers(1, 3, 998)]
    with pytest.warns(UserWarning, match="effective sample size is only.*merge") as caught:
        calibrate(level, {0: {0: 0.2, 1: 0.3, 2: 0.5}})
    assert caught[0].filename == __file__
    assert calibrate(level // 2, {0: {0: 0.5, 1: 0.5}}).effective_sample_size > 900
    warnings.filterwarnings("ignore", "The weighted sample is still")
    x, reference = rng.normal(size=400), rng.normal(3, 1, 100)
    with pytest.warns(UserWarning, match=r"Set bounds, such as \(0, 5\)"):
        calibrate(x, reference=reference, kernel="rbf")
    assert calibrate(x, reference=reference, kernel="rbf", bounds=(0, 5)).converged


@pytest.mark.parametrize("share", [0.4, 1])
def test_a_reference_beyond_the_sample_warns(share):
    rng = np.random.default_rng(0)
    x, reference = rng.normal(size=300), rng.normal(size=200) + 100 * (rng.random(200) < share)
    with pytest.warns(UserWarning) as caught:
        calibrate(x, reference=reference, kernel="rbf")
    assert "lacks rows where the reference has them" in str(caught[0].message)
    calibrate(x, reference=rng.normal(size=200), kernel="rbf")


def test_what_the_data_cannot_say_has_an_infinite_error(poll):
    result = calibrate(poll, clusters="cluster")
    errors = result.mean(poll.y, by=np.minimum(poll.cluster, 1))[1]
    assert errors[0] == np.inf and errors[1] < 1
    assert calibrate(poll).mean(poll.y, by=np.arange(120) > 0)[1][False] == np.inf
    assert calibrate([0, 1], {0: 0.4}).mean([3, 5])[1] == np.inf


def test_bad_questions(poll):
    result = calibrate(poll, MARGINS)
    for question, message in [
        (lambda: result.quantile(poll.y, 50), "q must be"),
        (lambda: result.quantile(poll[["y", "age"]], 0.5), "values has shape"),
        (lambda: result.quantile(poll.y.where(poll.sex > 0), 0.5), "missing"),
        (lambda: result.mean(poll.y, by=poll.home[:5]), "by has shape"),
        (lambda: result.mean(poll.y, by=poll.home.where(poll.sex > 0)), "by is missing"),
        (lambda: result.regression(poll[["age"]].assign(one=0.1), poll.y), r"\['one'\].*constant"),
        (lambda: result.regression(np.c_[poll.d, poll.sex, 1 - poll.sex], poll.y), r"\[1, 2\]"),
        (lambda: result.balance(poll[:5], MARGINS), "sample has 5 rows"),
        (lambda: calibrate(poll).balance(), "balance needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            question()


def test_regression_in_any_units(poll):
    result = calibrate(poll, MARGINS)
    expected = np.array(result.regression(poll.age, poll.y))[:, 1]
    assert_allclose(np.array(result.regression(poll.age + 1e9, poll.y))[:, 1], expected, rtol=1e-6)
    scaled = result.regression(1e-100 * poll.age, 1e200 * poll.y)
    assert_allclose(np.array(scaled)[:, 1], 1e300 * expected)


def test_balance(poll):
    result = calibrate(poll, MARGINS, weights="d")
    table = pd.DataFrame(result.balance())
    assert_allclose(table.target, [0.3, 0.5, 0.2, 0.48, 0.52, 43])
    assert_allclose(table.after, table.target)
    before = np.average(poll.age, weights=poll.d)
    assert_allclose(table["gap before"][5], (before - 43) / poll.age.std(ddof=0), atol=1e-8)
    [unseen] = result.balance(poll, reference=poll[["y"]])
    assert_allclose([unseen["target"], unseen["after"]], [poll.y.mean(), result.mean(poll.y)[0]])
    ax = plot_balance(result)
    assert_allclose(ax.lines[0].get_xdata(), table["gap before"])
    assert [label.get_text() for label in ax.get_yticklabels()][::5] == ["home: a", "age"]
