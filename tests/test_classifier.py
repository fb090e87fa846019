"""AutoKernelClassifier: labels as they come, probabilities, sets and doubtful labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import make_moons
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis import AutoKernelClassifier


@parametrize_with_checks([AutoKernelClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def three_classes(n, seed):
    """Return inputs, labels, and the true probabilities. The last class is rare."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    truth = softmax(np.column_stack([2 * X[:, 0], np.sin(2 * X[:, 1]), X[:, 1] - 4]), axis=1)
    return X, (rng.random((n, 1)) > truth.cumsum(axis=1)).sum(axis=1), truth


@pytest.fixture(scope="module")
def model():
    return AutoKernelClassifier().fit(*three_classes(500, 0)[:2])


def test_probabilities_are_near_the_truth_and_keep_the_base_rates(model):
    X, y, truth = three_classes(4000, 1)
    found = model.predict_proba(X)
    assert log_loss(y, found) < 1.06 * log_loss(y, truth)
    training_X, training_y, _ = three_classes(500, 0)
    rates = np.bincount(training_y) / 500
    assert_allclose(model.predict_proba(training_X).mean(axis=0), rates, atol=0.01)
    extreme = model.predict_proba(1e6 * X[:50])
    assert 0 < extreme.min() and extreme.max() < 1


def test_sets_cover_and_are_never_empty(model):
    X, y, _ = three_classes(4000, 1)
    assert model.predict_set(X)[np.arange(4000), y].mean() == pytest.approx(0.9, abs=0.035)
    assert_array_equal(model.predict_set(X, coverage=0.05).sum(axis=1), 1)
    assert model.predict_set(X[:5], coverage=0.9999).all()


@pytest.mark.parametrize(
    "labels",
    [["no", "yes"], [False, True], [-3, 70], pd.Categorical(["low", "high"], ["low", "high"])],
    ids=["text", "booleans", "integers", "categorical"],
)
def test_predictions_are_the_users_own_labels(labels):
    x = np.linspace(0, 1, 40)[:, None]
    y = pd.Series(labels).iloc[(x[:, 0] > 0.5).astype(int)].reset_index(drop=True)
    predicted = AutoKernelClassifier().fit(x, y).predict([[0.1], [0.9]]).tolist()
    assert predicted == list(labels)
    assert type(predicted[0]) is type(y.tolist()[0])


def test_a_hundred_classes_of_which_one_has_one_row():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(100, 6))
    y = np.append(np.repeat(np.arange(99), 3), 99)
    fitted = AutoKernelClassifier().fit(centres[y] + 0.05 * rng.normal(size=(len(y), 6)), y)
    assert fitted.score(centres, np.arange(100)) > 0.95


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None, "b", "a"], "no label .* row 1"),
        (["a"] * 4, "only one class"),
        ([0.5, 1.25, 2.0, 3.5], "continuous.*AutoKernelRegressor"),
    ],
)
def test_what_is_no_set_of_classes_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        AutoKernelClassifier().fit([[0], [1], [2], [3]], y)


def test_flipped_labels_are_found_and_fitted_through():
    X, y = make_moons(1300, noise=0.2, random_state=0)
    flipped = np.arange(300) % 10 == 0
    plain = AutoKernelClassifier().fit(X[:300], y[:300] ^ flipped)
    robust = AutoKernelClassifier(robust=True).fit(X[:300], y[:300] ^ flipped)
    assert roc_auc_score(flipped, plain.outlier_scores_) > 0.95
    losses = [log_loss(y[300:], fitted.predict_proba(X[300:])) for fitted in (robust, plain)]
    assert losses[0] < 0.8 * losses[1]


def test_groups_keep_a_subject_from_vouching_for_itself():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(30), 6)
    X = rng.normal(size=(30, 3))[subject] + 0.01 * rng.normal(size=(180, 3))
    fitted = AutoKernelClassifier().fit(X, subject % 2, groups=subject)
    assert_allclose(fitted.predict_proba(rng.normal(size=(200, 3))), 0.5, atol=0.25)
