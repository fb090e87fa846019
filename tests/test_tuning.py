"""OVKRegressorCV, against refits of OVKRegressor and scikit-learn's own tuners."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import KernelQuantileRegressor, OVKRegressor, OVKRegressorCV
from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.kernels import Gaussian, Laplacian, Precomputed, Spectrum
from kernelthesis.losses import (
    EpsilonRidge,
    EpsilonSVR,
    Huber,
    Insensitive,
    MoreauEnvelope,
    Power,
    Squared,
)
from kernelthesis.operators import OutputCovariance, Separable, SumOfSeparable
from kernelthesis.selection.units import in_both_units

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

KERNEL = Gaussian(0.5)
A = np.array([[2.0, 1.0], [1.0, 0.5]])  # of rank one


def curve(X):
    return np.column_stack([np.sin(X[:, 0]), np.cos(X[:, 0]) + X[:, -1] / 3])


def sample(n=30, outliers=0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    Y = curve(X) + rng.normal(scale=0.1, size=(n, 2))
    Y[:outliers] += rng.uniform(5, 20, (outliers, 2))
    return X, Y, rng.uniform(0.5, 2, n)


def refitted_error(model, X, Y, s, splits):
    """Return the mean held-out distance. Weight 0 removes rows and keeps the landmarks in place."""
    distances, weights = [], []
    for train, test in splits:
        fitted = clone(model).fit(X, Y, s * np.bincount(train, minlength=len(X)))
        distances += list(np.linalg.norm(Y[test] - fitted.predict(X[test]), axis=1))
        weights += list(s[test])
    return np.average(distances, weights=weights)


@parametrize_with_checks([OVKRegressorCV(loss="squared")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("landmarks", [None, np.arange(0, 16, 2)])
@pytest.mark.parametrize("operator", [None, Separable(A)])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_leave_one_out_is_exact(landmarks, operator, intercept):
    X, Y, s = sample(16)
    options = dict(kernel=KERNEL, operator=operator, fit_intercept=intercept, landmarks=landmarks)
    search = OVKRegressorCV(loss="squared", alphas=[1e-3, 2.0], **options).fit(X, Y, s)
    for alpha, error in zip([1e-3, 2.0], search.cv_results_["error"], strict=True):
        model = OVKRegressor(alpha=alpha, **options)
        assert error == pytest.approx(refitted_error(model, X, Y, s, LeaveOneOut().split(X)))


def test_linear_ridge_agrees_with_ridge_cv():
    X, Y, _ = sample()
    X, alphas = X + 1e6, np.logspace(-2, 2, 9)
    theirs = RidgeCV(alphas=alphas).fit(X - 1e6, Y)
    ours = OVKRegressorCV(kernel="linear", loss="squared", alphas=alphas, criterion="squared")
    assert ours.fit(X, Y).alpha_ == theirs.alpha_
    assert ours.cv_error_ == pytest.approx(-theirs.best_score_)  # half the sum over two outputs
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X - 1e6), atol=1e-7)


def test_a_rescaled_squared_loss_is_exact_too():
    X, Y, s = sample(12)
    options = dict(kernel=KERNEL, loss=MoreauEnvelope(Squared(), 1.0))
    expected = refitted_error(OVKRegressor(alpha=0.1, **options), X, Y, s, LeaveOneOut().split(X))
    assert OVKRegressorCV(alphas=[0.1], **options).fit(X, Y, s).cv_error_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "columns", "options"),
    [
        (Huber(0.3), 1, {}),
        (Huber(0.3), 2, {"fit_intercept": False}),
        (Huber(0.3), 2, {"operator": Separable(A)}),
        (Huber(0.3), 2, {"operator": Separable(A), "landmarks": np.arange(10)}),
        (EpsilonSVR(0.1), 2, {}),
        (EpsilonRidge(0.1), 2, {"landmarks": np.arange(10)}),
        (Power(1.5), 2, {}),
    ],
)
def test_the_newton_step_closes_most_of_the_gap_to_brute_force(loss, columns, options):
    X, Y, s = sample(30, outliers=2)
    Y, options = Y[:, :columns], options | {"kernel": KERNEL, "loss": loss}
    model, everything = OVKRegressor(alpha=0.5, **options), [(np.arange(30), np.arange(30))]
    exact = refitted_error(model, X, Y, s, LeaveOneOut().split(X))
    optimism = exact - refitted_error(model, X, Y, s, everything)
    estimate = OVKRegressorCV(alphas=[0.5], **options).fit(X, Y, s).cv_error_
    assert abs(estimate - exact) < 0.25 * optimism


@pytest.mark.parametrize(
    ("cv", "options"),
    [
        (KFold(3), {}),
        (ShuffleSplit(2, test_size=0.3, random_state=0), {"operator": Separable(A)}),
        (TimeSeriesSplit(2), {"landmarks": np.arange(8), "operator": Separable(A)}),
        (KFold(2), {"operator": SumOfSeparable([("linear", A), (KERNEL, None)])}),
        ([(np.arange(40) % 17, np.arange(17, 30))], {}),
    ],
)
def test_folds_equal_refits(cv, options):
    X, Y, s = sample(outliers=3)
    s[5], options = 0, options | {"kernel": KERNEL, "loss": Huber(0.3), "tol": 1e-10}
    splits = cv if isinstance(cv, list) else cv.split(X)
    expected = refitted_error(OVKRegressor(alpha=0.2, **options), X, Y, s, splits)
    search = OVKRegressorCV(alphas=[0.2], cv=cv, **options).fit(X, Y, s)
    assert search.cv_error_ == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("cv", "n_splits"), [(None, 5), (3, 3), (GroupKFold(2), 2)])
def test_groups_leave_together(cv, n_splits):
    (X, Y, s), groups = sample(), np.arange(30) % 7
    search = OVKRegressorCV(kernel=KERNEL, loss="squared", alphas=[1.0], cv=cv)
    splits = GroupKFold(n_splits).split(X, groups=groups)
    expected = refitted_error(OVKRegressor(kernel=KERNEL), X, Y, s, splits)
    assert search.fit(X, Y, s, groups=groups).cv_error_ == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        routed = clone(search).set_fit_request(groups=True, sample_weight=True)
        pipeline = make_pipeline(routed).fit(X, Y, groups=groups, sample_weight=s)
    assert pipeline[-1].cv_error_ == search.cv_error_


@pytest.mark.parametrize("loss", ["huber", "epsilon_svr", Insensitive("huber")])
def test_unaided_search_resists_outliers_in_any_units(loss):
    (X, Y, _), new = sample(60, outliers=6), sample(200, seed=1)[0]
    predicted = OVKRegressorCV(loss=loss).fit(X, Y).predict(new)
    assert np.sqrt(np.mean((predicted - curve(new)) ** 2)) < 0.1
    moved = OVKRegressorCV(loss=loss).fit(1e6 * X + 1e9, 1e-8 * Y)
    np.testing.assert_allclose(1e8 * moved.predict(1e6 * new + 1e9), predicted, atol=0.01)


def test_a_fill_value_does_not_blind_the_search():
    X, Y, _ = sample(60)
    Y[:3] = 1e30
    assert np.abs(OVKRegressorCV().fit(X, Y).predict(X) - curve(X)).mean() < 0.08


def test_a_bandwidth_far_from_the_default_is_found():
    X = np.random.default_rng(0).uniform(0, 1, (150, 1))
    y = np.sin(60 * X[:, 0]) + np.random.default_rng(1).normal(scale=0.1, size=150)
    assert OVKRegressor().fit(X, y).score(X, y) < 0.2
    assert OVKRegressorCV(loss="squared").fit(X, y).cv_error_ < 0.12


def test_lists_are_crossed_and_given_values_are_kept():
    X, Y, _ = sample(outliers=3)
    kernels, losses = ["linear", Laplacian(0.2)], [Squared(), Huber(0.2)]
    search = OVKRegressorCV(kernel=kernels, loss=losses, alphas=[1.0, 0.1]).fit(X, Y)
    results = search.cv_results_
    assert {len(column) for column in results.values()} == {8}
    assert (search.kernel_.gamma, search.loss_.kappa) == (0.2, 0.2)
    assert search.cv_error_ == results["error"].min()
    same = OVKRegressor(kernel=search.kernel_, loss=search.loss_, alpha=search.alpha_).fit(X, Y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), same.predict(X))


@pytest.mark.parametrize(
    "operator", [OutputCovariance(), SumOfSeparable([("linear", A), ("rbf", None)])]
)
def test_bandwidths_are_tuned_under_an_operator(operator):
    X, Y, _ = sample(40)
    search = OVKRegressorCV(loss="squared", operator=operator).fit(X, Y)
    assert len(set(map(repr, search.cv_results_["kernel"]))) > 2
    assert repr(search.kernel_) == repr(
        search.cv_results_["kernel"][search.cv_results_["error"].argmin()]
    )
    assert np.abs(search.predict(X) - curve(X)).mean() < 0.06


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"landmarks": 10, "random_state": 0}])
def test_precomputed_and_sparse_inputs_give_the_same_model(options):
    (X, Y, s), search = sample(outliers=2), OVKRegressorCV(loss=Huber(0.3), **options)
    s[4], K = 0, KERNEL(X)
    expected = search.set_params(kernel=KERNEL).fit(X, Y, s).predict(X)
    forms = [("precomputed", K), (Precomputed(K), np.arange(30)), (KERNEL, sparse.csr_array(X))]
    for kernel, data in forms:
        predicted = search.set_params(kernel=kernel).fit(data, Y, s).predict(data)
        np.testing.assert_allclose(predicted, expected, atol=1e-3)


def test_strings_reach_their_kernel():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), 12)) for _ in range(40)]
    y = [word.count("ab") for word in words]
    search = OVKRegressorCV(kernel=[Gaussian(base=Spectrum(1)), Spectrum(2)], loss="squared")
    assert search.fit(words, y).kernel_.k == 2
    assert search.predict(["ababcccccabc"]) == pytest.approx([3], abs=0.01)


def test_weight_zero_removes_a_row_and_nothing_is_changed():
    X, Y, s = sample(outliers=2)
    s[-4:] = 0
    for array in (X, Y, s):
        array.flags.writeable = False
    kernel, loss = Gaussian(), Huber()
    weighted = OVKRegressorCV(kernel=kernel, loss=loss).fit(X, Y, s)
    removed = OVKRegressorCV().fit(X[:-4], Y[:-4], s[:-4])
    np.testing.assert_allclose(weighted.predict(X), removed.predict(X))
    assert kernel.gamma is loss.kappa is None


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "huber"},
        {"kernel": "precomputed"},
        {"kernel": Spectrum(2)},
        {"operator": SumOfSeparable([("linear", A), (KERNEL, None)]), "alphas": [0.01, 1.0]},
    ],
)
def test_copies_in_any_order_leave_together_like_a_weight(options):
    (X, Y, _), rng = sample(20), np.random.default_rng(0)
    X[1], Y[3], counts = X[0], Y[2], rng.integers(1, 4, 20)  # half a match is not a copy
    if isinstance(options.get("kernel"), Spectrum):
        X = np.array(["".join(rng.choice(list("abc"), 12)) for _ in X])
    copies = rng.permutation(np.repeat(np.arange(20), counts))
    form = KERNEL if options.get("kernel") == "precomputed" else np.asarray
    search = OVKRegressorCV(**{"loss": "squared"} | options)
    weighted = clone(search).fit(form(X), Y, counts)
    repeated = clone(search).fit(form(X[copies]), Y[copies])
    assert repeated.alpha_ == pytest.approx(weighted.alpha_)
    assert repeated.cv_error_ == pytest.approx(weighted.cv_error_, rel=1e-4)
    expected = weighted.predict(form(X))[copies]
    np.testing.assert_allclose(repeated.predict(form(X[copies])), expected, atol=1e-3)


def test_only_whole_copies_leave_together():
    X, Y, s = sample(12)
    X[1], Y[3] = X[0], Y[2]
    expected = refitted_error(OVKRegressor(kernel=KERNEL), X, Y, s, LeaveOneOut().split(X))
    for kernel, data in (KERNEL, X), ("precomputed", KERNEL(X)):
        search = OVKRegressorCV(kernel=kernel, loss="squared", alphas=[1.0]).fit(data, Y, s)
        assert search.cv_error_ == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared", "huber", "epsilon_ridge", "epsilon_svr"])
def test_degenerate_data_gives_a_finite_model(loss):
    X, Y, _ = sample(8)
    search = OVKRegressorCV(loss=loss)
    np.testing.assert_allclose(search.fit(X, np.full(8, 3.0)).predict(X), 3.0)
    for inputs, outputs in (np.ones_like(X), Y), (X[:2], Y[:2]), (X[[0, 0]], Y[[0, 0]]):
        assert np.abs(search.fit(inputs, outputs).predict(inputs)).max() <= 2 * np.abs(Y).max()
        assert np.isfinite(search.cv_results_["error"]).all()


def test_it_works_inside_scikit_learn():
    X, Y, _ = sample(45)
    search = OVKRegressorCV(loss="squared")
    assert cross_val_score(make_pipeline(StandardScaler(), search), X, Y, cv=3).min() > 0.8
    assert GridSearchCV(search, {"kernel__gamma": [0.3, 1e3]}, cv=2).fit(X, Y).best_index_ == 0
    search.set_params(kernel="precomputed")
    assert cross_val_score(search, KERNEL(X), Y, cv=3).min() > 0.8


def test_every_row_a_landmark_gives_the_dense_search():
    X, Y, s = sample(outliers=3)
    dense, marked = (OVKRegressorCV(landmarks=m).fit(X, Y, s) for m in (None, 30))
    assert marked.alpha_ == pytest.approx(dense.alpha_)
    np.testing.assert_allclose(marked.predict(X), dense.predict(X), atol=5e-3)


def test_a_landmark_search_keeps_within_working_memory(tmp_path):
    X, Y, _ = sample(20_000, outliers=2000)
    np.save(tmp_path / "X.npy", X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    search = OVKRegressorCV(kernel=KERNEL, loss=Huber(0.2), landmarks=40, random_state=0)
    with config_context(working_memory=2):
        peak = peak_bytes(lambda: search.fit(X, Y))
        assert clone(search).fit(X, Y).cv_error_ == search.cv_error_
    assert peak < 8 * len(X) ** 2 / 100
    assert len(search.robust_weights_) == len(X)
    assert np.abs(search.predict(X) - curve(X)).mean() < 0.03


def test_an_unfinished_search_warns():
    X, Y, _ = sample(outliers=3)
    with pytest.warns(ConvergenceWarning) as caught:
        search = OVKRegressorCV(kernel=KERNEL, loss=Huber(0.1), max_iter=1, alphas=[0.1]).fit(X, Y)
    assert "best candidate" in str(caught[0].message)
    assert search.cv_results_["dual_gap"][0] > 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": [1, 0]}, "Each of alphas"),
        ({"alphas": []}, "alphas must be a list"),
        ({"alphas": 1.0}, "alphas must be a list"),
        ({"kernel": []}, "kernel is an empty list"),
        ({"kernel": ["rbf", "precomputed"]}, "Precomputed"),
        ({"loss": ["huber", "hubert"]}, "loss"),
        ({"loss": Huber(-1)}, "kappa"),
        ({"loss": "max_margin"}, "IOKR only"),
        ({"criterion": "r2"}, "criterion"),
        ({"cv": "five"}, "cv"),
        ({"cv": []}, "no fold"),
        ({"cv": GroupKFold(2)}, "groups"),
        ({"landmarks": 0}, "landmarks"),
        ({"landmarks": 5, "operator": SumOfSeparable([("rbf", None)] * 2)}, "takes no landmarks"),
    ],
)
def test_impossible_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        OVKRegressorCV(**options).fit(*sample())


def test_an_oversize_dense_search_is_refused():
    with pytest.raises(ValueError, match="landmarks"):
        OVKRegressorCV().fit(np.zeros((1_000_000, 1)), np.zeros(1_000_000))


def test_a_column_in_large_units_does_not_drown_the_others():
    rng = np.random.default_rng(0)
    Z = rng.uniform(-2, 2, (400, 2))
    truth = np.sin(2 * Z[:, 0]) + Z[:, 1] / 2
    X, y = Z * [1, 1e5], truth + 0.1 * rng.normal(size=400)
    for model in OVKRegressorCV(), KernelQuantileRegressor(quantiles=0.5):
        predicted = model.fit(X[:100], y[:100]).predict(X[100:])
        assert np.sqrt(np.mean((predicted - truth[100:]) ** 2)) < 0.15  # 0.7 without column 0


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_only_columns_that_may_differ_in_unit_get_a_second_search(container):
    rng = np.random.default_rng(0)
    pixels = np.c_[rng.integers(0, 17, (200, 4)), rng.random(200) < 0.05]
    indicators = rng.random((200, 4)) < 0.5
    tables = {
        "pixels": (pixels, 1),
        "indicators and a rate": (np.c_[indicators, 1e-3 * rng.random(200)], 2),
        "indicators and a count": (np.c_[indicators, np.arange(200)], 2),
    }
    for name, (X, n_searches) in tables.items():
        assert len(in_both_units("rbf", container(X * 1.0), np.ones(200))) == n_searches, name
