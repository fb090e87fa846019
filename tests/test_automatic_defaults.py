"""AutoKernelRegressor on ordinary data that breaks the assumptions of a shuffled benchmark."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_val_score

from kernelthesis import AutoKernelRegressor, OVKRegressorCV
from kernelthesis.kernels import Spectrum


def coverage(model, X, y):
    lower, upper = model.predict_interval(X, coverage=0.9)
    return np.mean((lower <= y) & (y <= upper))


def test_a_rare_event_counts_in_the_mean_and_is_pointed_at():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 1))
    rare = rng.random(300) < 0.05
    y = 100 + 30 * x[:, 0] + 2000 * rare + rng.normal(size=300)
    model = AutoKernelRegressor().fit(x, y)
    assert model.predict(rng.uniform(size=(1000, 1))).mean() == pytest.approx(y.mean(), rel=0.03)
    assert model.outlier_cells_[rare].all()
    assert model.outlier_scores_[rare].min() > model.outlier_scores_[~rare].max()


def test_counts_keep_their_total_and_their_sign():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    y = rng.negative_binomial(1, 1 / (1 + np.exp(1.5 * X[:, 0]))) * (X[:, 1] > 0)
    model = AutoKernelRegressor().fit(X[:300], y[:300])
    assert model.predict(X[:300]).sum() == pytest.approx(y[:300].sum(), rel=1e-3)
    assert model.predict(X).min() >= 0
    assert model.predict_interval(X)[0].min() >= 0


def test_a_rate_stays_below_one_and_a_temperature_may_fall_below_zero():
    x = np.linspace(0, 1, 80)[:, None]
    rates = AutoKernelRegressor().fit(x, x[:, 0] > 0.5).predict(x + 0.006)
    assert 0 <= rates.min() and rates.max() <= 1
    noise = np.random.default_rng(0).normal(0, 0.1, 80)
    assert AutoKernelRegressor().fit(x, 20 - 10 * x[:, 0] + noise).predict([[6.0]]) < 0


def test_a_third_of_the_rows_wrong_in_all_outputs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 3))
    Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2], X.sum(axis=1)])
    Y += 0.2 * rng.normal(size=Y.shape)
    spoilt = Y[:240].copy()
    spoilt[::3] += rng.uniform(3, 10, (80, 3)) * Y.std(axis=0)
    assert AutoKernelRegressor(robust=True).fit(X[:240], spoilt).score(X[240:], Y[240:]) > 0.85


def test_chance_ties_are_observations():
    levels = list("abcd")
    y = np.concatenate([np.arange(100) < rate for rate in (5, 30, 60, 90)])
    model = AutoKernelRegressor().fit({"level": np.repeat(levels, 100)}, y)
    assert_allclose(model.predict({"level": levels}), [0.05, 0.3, 0.6, 0.9], atol=0.015)


@pytest.mark.parametrize("count", [2, 600])
def test_a_price_list_is_learned(count):
    prices = np.repeat([5, 12, 40], count)
    model = AutoKernelRegressor().fit({"size": np.repeat(list("sml"), count)}, prices)
    assert_allclose(model.predict({"size": list("sml")}), [5, 12, 40], atol=0.01)


def test_a_table_pasted_twice_is_the_same_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    y = X[:, 0] + rng.normal(size=80)
    twice = AutoKernelRegressor().fit(np.vstack([X, X]), np.tile(y, 2))
    assert_allclose(twice.predict(X), AutoKernelRegressor().fit(X, y).predict(X))


def shops(rng, n_shops, n_rows, noise, prefix):
    shop = np.repeat(np.arange(n_shops), n_rows)
    X = pd.DataFrame({"shop": [f"{prefix}{k}" for k in shop], "x": rng.normal(size=len(shop))})
    return X, rng.normal(size=n_shops)[shop] + noise * rng.normal(size=len(shop))


def test_every_one_of_many_levels_has_its_effect():
    X, y = shops(np.random.default_rng(0), 150, 8, 0.2, "shop ")
    train = np.arange(len(y)) % 8 < 6
    assert AutoKernelRegressor().fit(X[train], y[train]).score(X[~train], y[~train]) > 0.93


def test_intervals_hold_for_unseen_levels():
    found = []
    for rng in map(np.random.default_rng, range(4)):
        model = AutoKernelRegressor().fit(*shops(rng, 40, 10, 0.3, "old "))
        found.append(coverage(model, *shops(rng, 400, 1, 0.3, "new ")))
    assert 0.86 <= np.mean(found) <= 0.95


def subjects(rng, n_subjects):
    subject = np.repeat(np.arange(n_subjects), 10)
    X = rng.normal(size=(n_subjects, 4))[subject] + 0.02 * rng.normal(size=(len(subject), 4))
    own = 0.7 * rng.normal(size=n_subjects)[subject] + 0.2 * rng.normal(size=len(subject))
    return X, np.sin(X[:, 0]) + X[:, 1] + own, subject


def test_intervals_hold_for_new_subjects():
    found = []
    for rng in map(np.random.default_rng, range(5)):
        X, y, subject = subjects(rng, 40)
        model = AutoKernelRegressor().fit(X, y, groups=subject)
        found.append(coverage(model, *subjects(rng, 200)[:2]))
    assert 0.86 <= np.mean(found) <= 0.95


@pytest.mark.parametrize("estimator", [AutoKernelRegressor, OVKRegressorCV])
def test_intervals_hold_when_the_subjects_are_few(estimator):
    found = []
    for rng in map(np.random.default_rng, range(8)):
        X, y, subject = subjects(rng, 10)
        model = estimator().fit(X, y, groups=subject)
        found.append(coverage(model, *subjects(rng, 200)[:2]))
    assert np.mean(found) >= 0.86


def test_a_step_that_acts_within_one_level_is_found():
    def draw(rng, n):
        X = rng.uniform(size=(n, 6))
        level = rng.choice(["a", "b", "c"], n)
        step = 2 * (level == "a") * (X[:, 5] > 1 / 2)
        smooth = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 10 * X[:, 2]
        return pd.DataFrame(X).add_prefix("x").assign(level=level), smooth + step

    rng = np.random.default_rng(0)
    X, truth = draw(rng, 2500)
    model = AutoKernelRegressor().fit(X, truth + rng.normal(size=2500))
    X, truth = draw(rng, 2000)
    # A model without the step would be off by 1 on every row of that level.
    error = (model.predict(X) - truth)[X["level"] == "a"]
    assert np.sqrt(np.mean(error**2)) < 0.55


def test_groups_are_routed_and_work_by_blocks():
    X, y, subject = subjects(np.random.default_rng(0), 16)
    with sklearn.config_context(enable_metadata_routing=True):
        model = AutoKernelRegressor().set_fit_request(groups=True)
        scores = cross_val_score(model, X, y, cv=GroupKFold(2), params={"groups": subject})
    assert np.isfinite(scores).all()
    by_blocks = AutoKernelRegressor(landmarks=20).fit(X, y, groups=subject)
    assert np.std(by_blocks.loo_predictions_ - y) > 0.4  # a subject's other rows would give 0.2


def test_intervals_hold_on_average_for_later_dates():
    found = []
    for rng in map(np.random.default_rng, range(12)):
        X = pd.DataFrame({"day": pd.date_range("2020", periods=150), "x": rng.normal(size=150)})
        y = rng.normal(size=150).cumsum() + 2 * X["x"] + 0.5 * rng.normal(size=150)
        found.append(coverage(AutoKernelRegressor().fit(X[:120], y[:120]), X[120:], y[120:]))
    assert np.mean(found) >= 0.8


def test_intervals_hold_on_small_wide_tables():
    found = []
    for rng in map(np.random.default_rng, range(10)):
        X = rng.normal(size=(600, 40))
        y = X[:, :3].sum(axis=1) + np.sin(2 * X[:, 3]) + rng.normal(size=600)
        found.append(coverage(AutoKernelRegressor().fit(X[:80], y[:80]), X[80:], y[80:]))
    assert 0.885 <= np.mean(found) <= 0.95


def test_rush_hours_follow_the_local_clock():
    rng = np.random.default_rng(0)
    times = pd.date_range("2021", periods=24 * 365, freq="h", tz="Europe/Paris")
    X = pd.DataFrame({"time": times[rng.permutation(len(times))[:600]]})
    y = X["time"].dt.hour.isin([7, 8, 17, 18]) + 0.05 * rng.normal(size=600)
    assert AutoKernelRegressor().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_noiseless_line_is_certified(seed):
    X = np.random.default_rng(seed).normal(size=(30, 2))
    assert AutoKernelRegressor().fit(X, X[:, 1]).dual_gap_ < 1e-9


def test_every_kind_of_column_is_used_and_named():
    pytest.importorskip("rdkit")
    rng = np.random.default_rng(0)
    n = 260
    flags = rng.random((6, n)) < 0.5
    chains = ["C" * length for length in rng.integers(3, 12, n)]
    grid = np.linspace(0, 1, 30)
    X = pd.DataFrame(
        {
            "review": [
                f"order {i} was {'very good' if f else 'so bad'}" for i, f in enumerate(flags[0])
            ],
            "smiles": np.char.add(chains, np.where(flags[1], "C(=O)O", "c1ccccc1")),
            "tags": [{"red" if f else "blue", f"tag {rng.integers(9)}"} for f in flags[2]],
            "embedding": list(rng.normal(0, 0.2, (n, 5)) + flags[3][:, None] * [1, -1, 0, 1, 0]),
            "spectrum": list(np.sin(np.outer(3 + 2 * flags[4] + rng.normal(0, 0.1, n), grid))),
            "code": np.where(flags[5], "abab", "cdcd"),
            "noise": rng.normal(size=n),
        }
    )
    y = flags.sum(axis=0) + 0.1 * rng.normal(size=n)
    model = AutoKernelRegressor(columns={"code": Spectrum(2)}).fit(X[:160], y[:160])
    assert list(model.columns_.values())[:5] == ["text", "molecule", "set", "vector", "curve"]
    assert model.score(X[160:], y[160:]) > 0.95
    assert model.feature_importances_[:6].min() > 20 * model.feature_importances_[6]
    assert np.isfinite(model.predict_interval(pd.DataFrame(None, range(2), X.columns))).all()


def test_blocks_predict_what_they_fitted_and_nearly_what_a_dense_fit_does(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = shops(rng, 60, 10, 0.2, "shop ")
    y += np.sin(3 * X["x"].to_numpy())
    train = np.arange(600) % 10 < 8
    dense = AutoKernelRegressor().fit(X[train], y[train])
    for name, value in {"DENSE_ROWS": 150, "USUAL_BLOCK": 120, "SMALLEST_BLOCK": 120}.items():
        monkeypatch.setattr(f"kernelthesis.tables.ridge.{name}", value)
    blocks = AutoKernelRegressor(landmarks=30, n_jobs=2).fit(X[train], y[train])
    assert len(blocks._fit.stack.functions[0].partition.blocks) >= 4
    assert blocks.predict(X[train]).mean() == pytest.approx(y[train].mean(), abs=1e-6)
    assert blocks.score(X[~train], y[~train]) > dense.score(X[~train], y[~train]) - 0.01
    with sklearn.config_context(working_memory=0.1):
        in_batches = blocks.predict(X)
    assert_allclose(in_batches, blocks.predict(X), atol=1e-9)


def test_a_huge_sparse_matrix_is_refused_at_once():
    with pytest.raises(ValueError, match="5,000,000 columns"):
        AutoKernelRegressor().fit(sparse.csr_array((200, 5_000_000)), np.arange(200))


def test_an_absurd_input_gets_a_finite_prediction():
    X = np.random.default_rng(0).normal(size=(40, 2))
    assert np.isfinite(AutoKernelRegressor().fit(X, X[:, 0]).predict([[1e300, 0]])).all()
