"""Copies against chance ties, in the split and in every tuner, and the smoother under them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from kernelthesis import IOKRCV, FunctionalRegressorCV, OutputKernelRegressor, OVKRegressorCV
from kernelthesis.data.table import read_table
from kernelthesis.kernels import Gaussian
from kernelthesis.losses import Huber
from kernelthesis.selection.conformal import conformal_quantile
from kernelthesis.selection.split import split_rows
from kernelthesis.solvers.smoother import CholeskyPrecision, LandmarkPrecision, Smoother, Spectrum

MEAN = {"loss": "squared", "criterion": "squared"}


def tables():
    rng = np.random.default_rng(0)
    yield rng.normal(size=(40, 3)), rng.normal(size=40)
    yield np.linspace(0, 1, 40)[:, None], rng.normal(size=40)
    yield rng.normal(size=(60, 1)), rng.integers(0, 2, 60)
    yield rng.integers(0, 2, (200, 3)), rng.normal(size=200)
    yield np.indices((10, 10)).reshape(2, -1).T, rng.normal(size=100)


@pytest.mark.parametrize(("X", "y"), list(tables()))
@pytest.mark.parametrize("share", [0.1, 0.5, 1])
def test_pasted_rows_are_one_observation(X, y, share):
    rows = np.r_[: len(y), : int(share * len(y))]
    split = split_rows(X[rows], y[rows].astype(float), np.ones(len(rows)))
    assert len(split) == split.repeats.sum() == len(y)
    assert split.weights.sum() == len(rows)


def test_a_discrete_table_pasted_whole_keeps_its_own_ties():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 2, (300, 7)).astype(float)
    once = split_rows(rows[:, 1:], rows[:, 0], np.ones(300))
    twice = split_rows(np.tile(rows[:, 1:], (2, 1)), np.tile(rows[:, 0], 2), np.ones(600))
    assert once.repeats.sum() == 300
    np.testing.assert_array_equal(twice.repeats, once.repeats)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, "table"])
def test_a_long_price_list_with_two_rows_a_level_is_no_paste(form):
    level = np.repeat(np.arange(50), 2)
    X = (
        read_table({"item": [f"i{k}" for k in level]})
        if form == "table"
        else form(np.eye(50)[level])
    )
    assert (split_rows(X, np.sin(level), np.ones(100)).repeats == 2).all()


def test_the_split_ignores_the_order_of_the_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.choice(["u", "v", None], 90), "b": rng.integers(0, 3, 90)})
    Y = rng.choice([0, 1, np.nan], (90, 2))
    weights, groups, order = rng.integers(0, 3, 90) / 2, np.arange(90) % 4, rng.permutation(90)
    first = split_rows(read_table(frame), Y, weights, groups)
    second = split_rows(read_table(frame.iloc[order]), Y[order], weights[order], groups[order])
    np.testing.assert_array_equal(first.place[order], second.place)
    np.testing.assert_array_equal(first.repeats, second.repeats)
    np.testing.assert_array_equal(first.place < 0, weights == 0)
    np.testing.assert_array_equal(first.groups[first.place[weights > 0]], groups[weights > 0])


def test_folds_hold_out_each_observation_once_and_forward_folds_look_ahead():
    level = np.repeat([0.0, 1, 2], [7, 12, 2])
    split = split_rows(level[:, None], level, np.ones(21))
    held_out = [np.bincount(fold.test, fold.test_weights, 3) for fold in split.folds()]
    np.testing.assert_allclose(sum(held_out), [7, 12, 2])
    assert all(len(fold.train) == 3 for fold in split.folds())
    (fold,) = split.forward_folds(np.array([5.0, np.nan, 9.0]), cuts=np.array([6.0, 9.0]))
    assert (fold.train.tolist(), fold.test.tolist()) == ([0, 1], [2])


@pytest.mark.parametrize(("rows_a_level", "coding"), [(600, np.eye(3)), (2, np.arange(3)[:, None])])
def test_every_tuner_learns_a_price_list(rows_a_level, coding):
    level = np.repeat(np.arange(3), rows_a_level)
    prices = np.array([5.0, 12.0, 40.0])
    for model in OVKRegressorCV(), OVKRegressorCV(**MEAN), OVKRegressorCV(loss="cellwise_huber"):
        predicted = model.fit(coding[level], prices[level]).predict(coding)
        np.testing.assert_allclose(predicted, prices, atol=0.01)
    curves = np.outer(prices, [1, 2, 4])
    model = FunctionalRegressorCV(loss="squared").fit(coding[level], curves[level])
    np.testing.assert_allclose(model.predict(coding), curves, atol=0.01)
    tags = np.array([{"a"}, {"a", "b"}, {"c"}])
    model = IOKRCV(output_kernel="tanimoto").fit(coding[level], tags[level])
    assert model.predict(coding).tolist() == tags.tolist() and model.cv_error_ < 1e-6


@pytest.mark.parametrize("as_counts", [False, True])
def test_rates_are_learned_from_rows_or_from_counts(as_counts):
    department, admitted = np.repeat(np.arange(4), 2), np.tile([1.0, 0.0], 4)
    counts = np.array([5, 95, 30, 70, 60, 40, 90, 10])
    rows = np.arange(8) if as_counts else np.repeat(np.arange(8), counts)
    weights = counts if as_counts else None
    model = OVKRegressorCV(**MEAN).fit(np.eye(4)[department[rows]], admitted[rows], weights)
    np.testing.assert_allclose(model.predict(np.eye(4)), [0.05, 0.3, 0.6, 0.9], atol=0.02)
    lower, upper = model.predict_interval(np.eye(4))  # eight distinct rows alone would not do
    assert lower[0] < 0.05 and upper[3] > 0.9


@pytest.mark.parametrize(("loss", "rtol"), [("squared", 1e-6), (Huber(0.7), 0.02)])
def test_tied_rows_leave_one_at_a_time(loss, rtol):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (24, 1)), rng.integers(0, 3, 24)
    singles = [(np.delete(np.arange(24), row), [row]) for row in range(24)]
    options = {"kernel": Gaussian(1.0), "loss": loss, "alphas": [2.0]}
    expected = OVKRegressorCV(cv=singles, **options).fit(X, y).cv_error_
    assert OVKRegressorCV(**options).fit(X, y).cv_error_ == pytest.approx(expected, rel=rtol)


def test_held_out_variances_are_those_of_a_gaussian_process():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(9, 4)), rng.uniform(0.5, 2, 9)
    K, rest = features @ features.T, slice(3, None)

    def variance(kept):
        C = K[kept, kept] + np.diag(0.3 / weights[kept])
        return K[0, 0] - K[0, kept] @ np.linalg.solve(C, K[0, kept])

    for precision in (
        CholeskyPrecision.of(K, weights, 0.3),
        LandmarkPrecision.of(features, weights, 0.3),
        Spectrum.of_gram(K, weights).precision(0.3),
    ):
        fit = Smoother.fit(precision, features[:, :1], intercept=False)
        assert fit.held_out_variances()[0, 0] == pytest.approx(variance(slice(1, None)))
        assert fit.held_out_groups([np.arange(3)])[1][0, 0] == pytest.approx(variance(rest))


def test_the_conformal_quantile_is_an_order_statistic():
    scores = np.append(np.arange(39.0), np.nan)
    assert conformal_quantile(scores, 0.9, np.ones(40)) == 35  # the 36th of 39
    assert conformal_quantile(scores, 0.99, np.ones(40)) == np.inf


def test_intervals_hold_for_new_subjects_and_for_pure_noise():
    rng = np.random.default_rng(0)
    new = rng.normal(size=(500, 3))
    subjects = np.repeat(np.arange(30), 4)
    covered = []
    for _ in range(8):
        rows = rng.normal(size=(30, 3))[subjects] + 0.02 * rng.normal(size=(120, 3))
        model = OVKRegressorCV(loss="squared").fit(rows[:, 1:], rows.sum(axis=1), groups=subjects)
        lower, upper = model.predict_interval(new[:, 1:])
        noise = rng.normal(size=(60, 3))
        low, high = model.fit(noise[:, 1:], noise[:, 0]).predict_interval(new[:, 1:])
        inside = (lower <= new.sum(axis=1)) & (new.sum(axis=1) <= upper)
        covered.append([inside.mean(), np.mean((low <= new[:, 0]) & (new[:, 0] <= high))])
    assert (abs(np.mean(covered, axis=0) - 0.905) < 0.045).all()


def grouped_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(36, 2))
    return X, np.sin(X) + 0.1 * rng.normal(size=(36, 2)), np.arange(36) % 9


@pytest.mark.parametrize("tuner", [OVKRegressorCV, FunctionalRegressorCV, IOKRCV])
def test_routed_groups_reach_a_tuners_own_splitter(tuner):
    X, Y, groups = grouped_rows()
    model = tuner(kernel=Gaussian(0.5), loss="squared", alphas=[0.1], cv=GroupKFold(3))
    options = {"cv": GroupKFold(2), "params": {"groups": groups}, "error_score": "raise"}
    with config_context(enable_metadata_routing=True):
        routed = cross_val_score(model, X, Y, **options)
    plain = cross_validate(model, X, Y, groups=groups, **options)["test_score"]
    np.testing.assert_allclose(routed, plain)


@pytest.mark.parametrize("cv", [None, 3])
def test_missing_groups_are_refused_by_row(cv):
    X, Y, groups = grouped_rows()
    for bad in [*groups[:5], None, *groups[6:]], np.ma.masked_array(groups, np.arange(36) == 5):
        with pytest.raises(ValueError, match=r"groups.*row 5"):
            OVKRegressorCV(cv=cv).fit(X, Y, groups=bad)
    with pytest.raises(ValueError, match="groups"):
        OVKRegressorCV(cv=cv).fit(X, Y, groups=groups[1:])


@pytest.mark.parametrize("routing", [False, True])
def test_the_hybrid_weights_a_pipeline(routing):
    X, Y, groups = grouped_rows()
    counts = 1 + groups % 3
    rows = np.repeat(np.arange(36), counts)
    for last, atol in (Ridge(), 1e-9), (SVR(gamma=0.5, tol=1e-8), 1e-4):
        model = OutputKernelRegressor(make_pipeline(StandardScaler(), last), "linear")
        expected = model.fit(X[rows], Y[rows]).predict_embedding(X)
        with config_context(enable_metadata_routing=routing):
            weighted = model.fit(X, Y, counts).predict_embedding(X)
        np.testing.assert_allclose(weighted, expected, atol=atol)


def test_the_hybrid_does_not_read_through_a_mask():
    X, Y, _ = grouped_rows()
    model = OutputKernelRegressor(Ridge(), "linear").fit(X, Y)
    masked = np.ma.masked_greater(X, 1)
    for call in lambda: model.fit(masked, Y), lambda: model.predict(masked):
        with pytest.raises(ValueError, match="NaN"):
            call()
