"""`TournamentSearch`, on rows and on pairs."""

import pickle
from itertools import combinations

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import TournamentSearch

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X @ [2.0, -1.0, 0.0] + RNG.normal(size=120)
LABELS = np.array(["low", "high"])[(Y > 0).astype(int)]
REGRESSORS = [DummyRegressor(), Ridge(), Ridge(alpha=300)]
CLASSIFIERS = [DummyClassifier(), LogisticRegression()]


def line(slope):
    return FrozenEstimator(LinearRegression().fit([[0], [1]], [0, slope]))


@parametrize_with_checks(
    [
        TournamentSearch([Ridge(), Ridge(alpha=100)], cv=2),
        TournamentSearch([LogisticRegression(solver="newton-cg")], loss="log", cv=2),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("loss", "scoring", "candidates", "y"),
    [
        ("squared", "neg_mean_squared_error", REGRESSORS, Y),
        ("absolute", "neg_mean_absolute_error", REGRESSORS, Y),
        (lambda y, p: np.abs(y - p), "neg_mean_absolute_error", REGRESSORS, Y),
        ("zero_one", "accuracy", CLASSIFIERS, LABELS),
        ("log", "neg_log_loss", CLASSIFIERS, LABELS),
    ],
)
def test_one_block_is_cross_validation(loss, scoring, candidates, y):
    scores = np.array([cross_val_score(g, X, y, scoring=scoring, cv=KFold(4)) for g in candidates])
    scores = scores.mean(axis=1)
    search = TournamentSearch(candidates, loss=loss, n_blocks=1, cv=KFold(4)).fit(X, y)
    np.testing.assert_allclose(search.matches_, scores - scores[:, None], atol=1e-12)
    assert search.best_index_ == scores.argmax()
    assert not hasattr(candidates[search.best_index_], "n_features_in_")


def test_pairwise_losses_match_a_loop():
    rows, grades = np.arange(40), np.round(Y[:40] / 2)
    one_block = {"cv": [(rows, rows)], "n_blocks": 1}
    scores = Ridge().fit(X[:40], grades).predict(X[:40])
    pairs = list(combinations(rows, 2))
    wrong = np.mean([(scores[i] - scores[j]) * (grades[i] - grades[j]) < 0 for i, j in pairs])
    unequal = np.mean([grades[i] != grades[j] for i, j in pairs])
    search = TournamentSearch([Ridge(), DummyRegressor()], loss="ranking", **one_block)
    np.testing.assert_allclose(search.fit(X[:40], grades).block_risks_, [[wrong, unequal / 2]])

    def hinge(y_i, y_j, z_i, z_j):
        return np.maximum(0, 1 + (2 * (y_i == y_j) - 1) * (((z_i - z_j) ** 2).sum(axis=-1) - 2))

    z = PCA(2).fit_transform(X[:40])
    expected = np.mean([hinge(grades[i], grades[j], z[i], z[j]) for i, j in pairs])
    custom = {"loss": hinge, "pairwise": True, "response_method": "transform"}
    for options in ({"loss": "metric"}, custom):
        search = TournamentSearch([PCA(2)], **options, **one_block)
        np.testing.assert_allclose(search.fit_transform(X[:40], grades), z, atol=1e-12)
        assert search.block_risks_[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("n_outliers", [0, 5, 90])
@pytest.mark.parametrize("size", [50, 1e200])
def test_the_default_count_adapts_to_gross_outliers(n_outliers, size):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(1000, 1))
    y = 2 * x[:, 0] + rng.normal(size=1000)
    x[:n_outliers], y[:n_outliers] = size, -size
    search = TournamentSearch([line(a) for a in (-1, 0, 1, 2, 3)], random_state=0).fit(x, y)
    assert search.best_index_ == 3
    assert search.n_blocks_ == max(33, 4 * n_outliers + 1)


def test_a_cycle_has_a_winner_and_no_champion():
    losses = np.array([[1.0, 2.0, 4.0], [4.0, 1.0, 2.0], [2.0, 2.5, 1.0]])
    search = TournamentSearch(
        [DummyRegressor(strategy="constant", constant=k) for k in range(3)],
        loss=lambda row, candidate: losses[row, candidate],
        n_blocks=3,
        cv=3,
    ).fit(X[:3], np.arange(3))
    assert search.champions_.size == 0 and search.best_index_ == 1


def test_close_candidates_do_not_play():
    candidates = [line(0), line(1.95), line(2)]
    search = TournamentSearch(candidates, threshold=0.2, random_state=0).fit(X[:, :1], 2 * X[:, 0])
    assert search.played_.astype(int).tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert search.champions_.tolist() == [1, 2] and search.best_index_ == 2
    search.set_params(loss="ranking", threshold=0).fit(X[:, :1], Y)
    assert search.played_[0, 1] and not search.played_[1, 2]
    search = TournamentSearch([*CLASSIFIERS, DummyClassifier()], loss="zero_one", threshold=0)
    assert search.set_params(cv=KFold(2)).fit(X, LABELS).played_[0].tolist() == [False, True, False]


@pytest.mark.parametrize("n_blocks", [1, 7, 60])
def test_folds_share_the_pairwise_blocks(n_blocks):
    search = TournamentSearch(CLASSIFIERS, loss="ranking", n_blocks=n_blocks, random_state=0)
    assert search.fit(X, LABELS).n_blocks_ == n_blocks and search.best_index_ == 1


def test_sorted_classes_and_a_class_that_a_fold_lacks():
    X, y = load_iris(return_X_y=True)
    candidates = [DummyClassifier(), LinearDiscriminantAnalysis()]
    search = TournamentSearch(candidates, loss="log", random_state=0).fit(X, y)
    assert search.score(X, y) > 0.95 and search.classes_.tolist() == [0, 1, 2]
    search.set_params(cv=KFold(3), n_blocks=1).fit(X, y)
    np.testing.assert_allclose(search.block_risks_, -np.log(np.finfo(float).eps))


@pytest.mark.parametrize("routing", [False, True])
def test_inside_other_estimators(routing):
    search = TournamentSearch(REGRESSORS, random_state=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        grid = GridSearchCV(
            make_pipeline(StandardScaler(), search), {"tournamentsearch__n_blocks": [1, 5]}, cv=2
        )
        assert grid.fit(X, Y).best_score_ > 0.7
        grouped = TournamentSearch(REGRESSORS, cv=GroupKFold(3))
        assert grouped.fit(X, Y, groups=np.arange(120) % 6).best_index_ == 1
        kernels = [KernelRidge(kernel="precomputed", alpha=alpha) for alpha in (300, 1)]
        assert cross_val_score(TournamentSearch(kernels), X @ X.T, Y, cv=2).min() > 0.7


def test_frames_several_outputs_and_pickles():
    pd = pytest.importorskip("pandas")
    frame, outputs = pd.DataFrame(X, columns=list("abc")), np.column_stack([Y, -Y])
    plain = TournamentSearch(REGRESSORS, random_state=0).fit(X.tolist(), Y.tolist())
    search = TournamentSearch(REGRESSORS, random_state=0).fit(frame, pd.DataFrame(outputs))
    np.testing.assert_allclose(search.matches_, 2 * plain.matches_)
    search = pickle.loads(pickle.dumps(search))
    assert search.feature_names_in_.tolist() == list("abc")
    np.testing.assert_allclose(search.predict(frame)[:, 0], plain.predict(X))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"estimators": []}, Y, "estimators must be a list"),
        ({"estimators": Ridge()}, Y, "estimators must be a list"),
        ({"estimators": [("ridge", Ridge())]}, Y, "estimators must be a list"),
        ({"estimators": CLASSIFIERS}, LABELS, "zero_one"),
        ({"loss": "hinge"}, Y, "loss must be one of"),
        ({"loss": "metric"}, Y, "has no transform"),
        ({"loss": lambda y, p: 0.0}, Y, "one number for each row"),
        ({"loss": "ranking", "n_blocks": 61}, Y, "too many"),
        ({"loss": "ranking"}, X, "one score for each row"),
        ({"pairwise": True}, Y, "judges rows"),
        ({"n_blocks": 121}, Y, "n_blocks=121"),
        ({"n_blocks": 0}, Y, "n_blocks"),
        ({"threshold": -1}, Y, "threshold"),
        ({}, Y * np.nan, "y .*NaN"),
        ({}, Y[1:], "inconsistent"),
    ],
)
def test_bad_input(options, y, message):
    with pytest.raises(ValueError, match=message):
        TournamentSearch(**{"estimators": REGRESSORS} | options).fit(X, y)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_folds_give_the_same_matches(backend):
    search = TournamentSearch(REGRESSORS, random_state=0)
    expected = search.fit(X, Y).block_risks_
    with joblib.parallel_config(backend, n_jobs=2):
        np.testing.assert_allclose(search.fit(X, Y).block_risks_, expected)


def test_masked_values_are_refused_and_leave_the_winner():
    search = TournamentSearch(REGRESSORS, random_state=0).fit(X, Y)
    winner = search.best_estimator_
    for data in ((np.ma.masked_greater(X, 2), Y), (X, np.ma.masked_greater(Y, 2))):
        with pytest.raises(ValueError, match="masked"):
            search.fit(*data)
    assert search.best_estimator_ is winner


class Grouped(Ridge):
    def fit(self, X, y, sample_weight=None, groups=None):
        assert np.array_equal(groups, X[:, -1]) and np.array_equal(sample_weight, 1 + groups)
        self.n_groups_ = len(set(groups))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_metadata_reaches_the_candidates_that_ask(cv):
    groups = np.arange(120) % 6
    inputs = np.column_stack([X, groups])
    metadata = {"groups": groups, "sample_weight": 1 + groups}
    with sklearn.config_context(enable_metadata_routing=True):
        asking = Grouped().set_fit_request(groups=True, sample_weight=True)
        declining = DummyRegressor().set_fit_request(sample_weight=False)
        search = TournamentSearch([declining, asking], cv=cv, random_state=0)
        assert search.fit(inputs, Y, **metadata).best_estimator_.n_groups_ == 6
        options = {"cv": GroupKFold(2), "params": metadata, "error_score": "raise"}
        search.set_score_request(sample_weight=False)
        assert cross_val_score(search, inputs, Y, **options).min() > 0.6
    with pytest.raises(ValueError, match="only metadata routing"):
        search.fit(inputs, Y, **metadata)


def test_a_fitted_search_never_reads_under_a_mask():
    search = TournamentSearch(REGRESSORS, random_state=0).fit(X, Y)
    hidden_X, hidden_y = np.ma.masked_greater(X, 2), np.ma.masked_greater(Y, 2)
    calls = [(search.predict, hidden_X), (search.score, hidden_X, Y), (search.score, X, hidden_y)]
    calls += [(search.score, X, Y, abs(hidden_y)), (search.fit, X, Y, hidden_y)]
    for call, *arguments in calls:
        with pytest.raises(ValueError, match=r"masked|NaN"):
            call(*arguments)


def test_shuffled_indexes_are_refused():
    pd = pytest.importorskip("pandas")
    frame, y = pd.DataFrame(X), pd.Series(Y)
    search = TournamentSearch(REGRESSORS, random_state=0).fit(frame, y)
    for call in (search.fit, search.score):
        with pytest.raises(ValueError, match="another order"):
            call(frame, y.sort_values())
