"""`MoMRegressor` on clustered rows and on categories: errors, records and prediction intervals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from kernelthesis import MoMRegressor
from kernelthesis.experiments.intervals import cluster_coverage
from kernelthesis.plots import plot_outlier_map


def schools(n_schools, seed=0, sizes=10):
    rng = np.random.default_rng(seed)
    groups = np.arange(n_schools).repeat(sizes)
    X = np.column_stack([rng.normal(size=n_schools)[groups], rng.normal(size=len(groups))])
    y = X @ [1, 2] + rng.normal(size=n_schools)[groups] + rng.normal(size=len(groups))
    return X, y, groups


def errors(model):
    return np.append(model.intercept_stderr_, model.coef_stderr_)


@pytest.mark.parametrize(("n_blocks", "rtol"), [(1, 0.03), (None, 0.12)])
def test_clustered_errors_agree_with_statsmodels(n_blocks, rtol):
    sm = pytest.importorskip("statsmodels.api")
    X, y, groups = schools(150)
    theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    ours = MoMRegressor(n_blocks=n_blocks, random_state=0).fit(X, y, groups=groups)
    assert_allclose(errors(ours), theirs.bse, rtol=rtol)


def test_least_squares_gets_the_textbook_cr2_and_leaves_whole_clusters_out():
    X, y, groups = schools(12, sizes=np.arange(1, 13))
    order = np.random.default_rng(0).permutation(len(y))
    X, y, groups = X[order], y[order], groups[order]
    A = np.column_stack([np.ones(len(y)), X])
    bread = np.linalg.inv(A.T @ A)
    residuals = y - A @ bread @ A.T @ y
    scores, held_out = [], np.empty(len(y))
    for rows in groups == np.arange(12)[:, None]:
        root = linalg.sqrtm(np.eye(rows.sum()) - A[rows] @ bread @ A[rows].T)
        scores.append(bread @ A[rows].T @ np.linalg.solve(root, residuals[rows]))
        held_out[rows] = y[rows] - A[rows] @ np.linalg.lstsq(A[~rows], y[~rows])[0]
    model = MoMRegressor(n_blocks=1).fit(X, y, groups=[f"school {g}" for g in groups])
    assert_allclose(errors(model), np.linalg.norm(scores, axis=0), rtol=1e-5)

    widening = np.sqrt(1 + np.sum((A @ np.transpose(scores)) ** 2, axis=1) / np.mean(residuals**2))
    quantile = np.sort(np.abs(held_out) / widening)[int(np.ceil(0.8 * (len(y) + 1))) - 1]
    lower, upper = model.predict_interval(X, 0.8)
    assert_allclose((upper - lower) / 2, quantile * widening, rtol=1e-5)


def test_intervals_cover_with_twenty_clusters():
    row = cluster_coverage(20, 30, np.random.default_rng(0))
    assert row["with groups"] >= 86 and row["without groups"] < 65


def test_a_cluster_s_own_indicator_has_no_error():
    X, y, groups = schools(8)
    frame = pd.DataFrame({"x": X[:, 1], "school": pd.Categorical(groups)})
    model = MoMRegressor(random_state=0).fit(frame, y, groups=groups)
    assert 0.05 < model.coef_stderr_[0] < 0.3 and np.isnan(model.coef_stderr_[1:]).all()
    assert np.isfinite(model.predict_interval(frame)).all()


def test_rows_of_no_weight_leave_their_cluster():
    X, y, groups = schools(10)
    kept = groups != 3
    weighted = MoMRegressor(random_state=0).fit(X, y, kept * 1.0, groups)
    dropped = MoMRegressor(random_state=0).fit(X[kept], y[kept], groups=groups[kept])
    assert_allclose(errors(weighted), errors(dropped))
    assert "9 clusters" in weighted.summary()


@pytest.mark.parametrize(
    ("groups", "message"),
    [([0] * 40, "one value"), ([None, *range(39)], "missing"), (range(39), "39 labels")],
)
def test_bad_groups_are_named(groups, message):
    X, y, _ = schools(4)
    with pytest.raises(ValueError, match=f"groups.*{message}"):
        MoMRegressor().fit(X, y, groups=list(groups))


@pytest.mark.parametrize("levels", [[0, 1, 2], ["a", "b$_$", "c"]])
def test_levels_are_named_against_a_stated_reference(levels):
    rng = np.random.default_rng(0)
    codes = np.arange(120) % 3
    frame = pd.DataFrame({"dose": rng.normal(size=120), "constant": "same"})
    frame["kind"] = pd.Categorical.from_codes(codes, levels)
    y = frame["dose"] + np.array([5, 20, 0])[codes] + 0.1 * rng.normal(size=120)
    model = pickle.loads(pickle.dumps(MoMRegressor(random_state=0).fit(frame, y)))
    table = pd.DataFrame(model.coefficients())
    assert table["term"].tolist() == ["intercept", "dose", *(f"kind={k}" for k in levels[1:])]
    assert table["reference"].fillna("").tolist() == ["", "", *[str(levels[0])] * 2]
    assert np.all(
        (table["lower"] - 0.02 < [5, 1, 15, -5]) & (table["upper"] + 0.02 > [5, 1, 15, -5])
    )
    assert f"Reference levels: kind={levels[0]}." in model.summary()
    assert model.score(frame[["kind", "constant", "dose"]].assign(extra=1), y) > 0.999
    assert MoMRegressor(fit_intercept=False).fit(frame, y).score(frame, y) > 0.999
    assert plot_outlier_map(model, frame, y).lines


@pytest.mark.parametrize(
    "options",
    [{}, {"n_blocks": 1}, {"refit": False, "n_blocks": 150}, {"alpha": 1.0}, {"kernel": "linear"}],
)
@pytest.mark.parametrize("noise", ["normal", "lognormal"])
def test_prediction_intervals_cover(options, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    Y = X @ [[1, 0], [2, 50]] + getattr(rng, noise)(size=(6000, 2)) * [1, 100]
    model = MoMRegressor(random_state=0, **options).fit(X[:600], Y[:600])
    lower, upper = model.predict_interval(X[600:])
    covered = np.mean((lower < Y[600:]) & (Y[600:] < upper), axis=0)
    assert np.all((covered > 0.86) & (covered < 0.95))


def test_prediction_intervals_ignore_outliers_and_widen_far_away():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = X[:, 0] + rng.normal(size=500) + 1e4 * (np.arange(500) < 100)
    model = MoMRegressor(random_state=0).fit(X, y)
    lower, upper = model.predict_interval([[0.0], [100.0]])
    assert 1.6 < (upper - lower)[0] / 2 < 2 and (upper - lower)[1] > 4 * (upper - lower)[0]
    with pytest.raises(ValueError, match="needs 999 training rows"):
        model.predict_interval(X, 0.999)
