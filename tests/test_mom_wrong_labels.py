"""Many wrong labels on ordinary inputs: the defaults are no worse than the plain fits."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from kernelthesis import MoMClassifier, MoMMetricLearner, MoMRanker, MoMRegressor

SHARES = [0.2, 0.35]


def flipped_samples(share, n_train=400, n_samples=4):
    """Yield training rows with this share of their labels flipped, and clean test rows."""
    for seed in range(n_samples):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_train + 1000, 5))
        y = X @ [2, 1, -1, 0, 0] + 0.5 * rng.logistic(size=len(X)) > 0
        wrong = np.arange(n_train) < share * n_train
        yield (X[:n_train], y[:n_train] ^ wrong), (X[n_train:], y[n_train:])


@pytest.mark.parametrize("share", SHARES)
def test_the_classifier_and_the_ranker_match_logistic_regression(share):
    gains = []
    for train, (X, y) in flipped_samples(share):
        plain = LogisticRegression().fit(*train)
        ours = MoMClassifier(random_state=0).fit(*train)
        ranker = MoMRanker(random_state=0).fit(*train)
        gains.append(
            [
                ours.score(X, y) - plain.score(X, y),
                log_loss(y, plain.predict_proba(X)) - log_loss(y, ours.predict_proba(X)),
                ranker.score(X, y) - roc_auc_score(y, plain.decision_function(X)),
            ]
        )
    assert np.mean(gains, axis=0).min() > -0.02


@pytest.mark.parametrize("share", SHARES)
def test_the_metric_matches_that_of_one_block(share):
    learners = [MoMMetricLearner(random_state=0), MoMMetricLearner(n_blocks=1, tol=1e-2)]
    pipelines = [make_pipeline(learner, KNeighborsClassifier(15)) for learner in learners]
    scores = [
        [pipeline.fit(*train).score(*test) for pipeline in pipelines]
        for train, test in flipped_samples(share, n_train=150)
    ]
    ours, plain = np.mean(scores, axis=0)
    assert ours > plain - 0.02


@pytest.mark.parametrize("seed", [2, 3, 5, 9])
def test_a_kernel_does_not_follow_wrong_targets_that_are_neighbours_by_chance(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-3, 3, size=(1200, 1))
    wave = np.sin(2 * X[:, 0])
    y = wave[:200] + 0.2 * rng.normal(size=200)
    y[:70] += rng.uniform(3, 8, size=70)
    model = MoMRegressor(kernel="rbf", random_state=seed).fit(X[:200], y)
    assert model.score(X[200:], wave[200:]) > 0.95
