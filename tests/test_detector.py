"""KernelOutlierDetector: its score by brute force, what it finds, and its threshold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kernelthesis.benchmarks.measure import peak_bytes
from kernelthesis.experiments.screening import screening
from kernelthesis.tables.detector import KernelOutlierDetector

rng = np.random.default_rng(0)
NORMAL = rng.normal(size=(200, 4))
WORDS = "the tea was good bad fresh stale and I liked hated this box of it very much".split()


def sentences(n, length):
    return [" ".join(rng.choice(WORDS, rng.integers(length, 2 * length))) for _ in range(n)]


MIXED = pd.DataFrame(
    {
        "price": np.where(rng.random(200) < 0.1, np.nan, rng.normal(50, 5, 200)),
        "town": rng.choice(["Pau", "Nice", "Metz"], 200),
        "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 300, 200), "D"),
        "note": sentences(200, 8),
    }
)


def scores(X, **options):
    return KernelOutlierDetector().fit(X, **options).outlier_scores_


@parametrize_with_checks([KernelOutlierDetector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_score_is_the_stated_formula():
    X = rng.uniform(size=(100, 3))
    differences = abs(X[:, None] - X) / np.ptp(X, axis=0)
    nearest = differences.sum(axis=2).argsort(axis=1)[:, 1:11]
    gaps = np.take_along_axis(differences, nearest[:, :, None], axis=1).mean(axis=1)
    excess = gaps - np.sort(gaps, axis=0)[49]
    assert_allclose(scores(X), np.sum(excess + excess.clip(0) ** 2, axis=1), atol=1e-12)


@pytest.mark.parametrize("spread", [0, 0.01], ids=["copies", "clump"])
def test_a_clump_does_not_hide_itself(spread):
    X = np.vstack([NORMAL[:190], 3 + spread * rng.normal(size=(10, 4))])
    assert roc_auc_score(np.arange(200) >= 190, scores(X)) > 0.99


def test_a_gross_error_hides_no_other():
    X = NORMAL.copy()
    X[:2, 0] = 1e200, 9
    assert_array_equal(scores(X).argsort()[-2:], [1, 0])


def test_a_very_common_record_and_chance_ties_are_no_outliers():
    X = np.vstack([NORMAL, np.full((100, 4), 6.0)])
    assert (KernelOutlierDetector().fit_predict(X)[200:] == 1).all()
    people = {"sex": 60 * ["m"] + 60 * ["f"], "pregnant": ["yes"] + 89 * ["no"] + 30 * ["yes"]}
    assert_array_equal(np.flatnonzero(KernelOutlierDetector().fit_predict(people) < 0), [0])


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("price", 500.0),
        ("town", "Oslo"),
        ("day", pd.Timestamp("1921-06-01")),
        ("note", "Völlig überteuert, würde ich nie wieder kaufen, schreckliche Qualität"),
        ("note", sentences(1, 400)[0]),
    ],
    ids=["number", "level", "date", "language", "length"],
)
def test_a_wrong_cell_is_flagged_and_named(column, cell):
    table = MIXED.copy()
    table.loc[7, column] = cell
    for training in MIXED, table:
        detector = KernelOutlierDetector().fit(training)
        reasons = pd.DataFrame(detector.explain(table))
        assert detector.predict(table)[7] == -1
        assert reasons.idxmax(axis=1)[7] == column
    assert_allclose(reasons.sum(axis=1), detector.outlier_scores_, atol=1e-6)


def test_large_curves_are_found_beside_a_column_of_random_sets():
    local = np.random.default_rng(1)
    curves = local.normal(size=(200, 20)).cumsum(axis=1) * np.repeat([1, 4], [190, 10])[:, None]
    table = {"curve": list(curves), "tags": [set(local.choice(8, 3).tolist()) for _ in curves]}
    assert roc_auc_score(np.arange(200) >= 190, scores(table)) > 0.95


def test_a_molecule_of_another_family_is_found():
    pytest.importorskip("rdkit")
    ends = ["O", "N", "Cl", "Br", "C(=O)O", "C#N"]
    smiles = [f"c1ccccc1{'C' * n}{end}" for n in range(1, 9) for end in ends]
    assert scores({"structure": [*smiles, "OC[C@H]1OC(O)[C@H](O)[C@@H](O)[C@@H]1O"]}).argmax() == 48


@pytest.mark.parametrize("n", [200, 900])
def test_order_units_pasting_and_batches_change_nothing(n):
    X = rng.lognormal(size=(n, 3))
    detector, order = KernelOutlierDetector().fit(X), rng.permutation(n)
    expected = detector.outlier_scores_
    assert_allclose(scores(X[order]), expected[order], atol=1e-9)
    assert_allclose(scores(X * [1e-170, 1, 1e170] + [0, 1e3, 0]), expected, atol=1e-9)
    assert_allclose(scores(np.tile(X, (2, 1)))[:n], expected, atol=1e-9)
    with config_context(working_memory=0.1):
        assert_allclose(pickle.loads(pickle.dumps(detector)).score_samples(X), -expected)


def test_a_row_of_weight_zero_is_scored_as_a_new_one():
    found = scores(NORMAL, sample_weight=np.arange(200) < 150)
    assert_allclose(found, -KernelOutlierDetector().fit(NORMAL[:150]).score_samples(NORMAL))


@pytest.mark.parametrize("n", [100, 2000])
def test_false_alarms_on_clean_rows_are_at_the_stated_rate(n):
    def rate():
        train, new = np.split(rng.lognormal(size=(n + 500, 6)), [n])
        return np.mean(KernelOutlierDetector().fit(train).predict(new) < 0)

    assert 0.03 < np.mean([rate() for _ in range(8)]) < 0.08


@pytest.mark.parametrize("X", [NORMAL[:1], NORMAL[:2], np.ones((30, 2))], ids=len)
def test_tiny_and_constant_tables_have_no_outlier(X):
    detector = KernelOutlierDetector()
    assert (detector.fit_predict(X) == 1).all()
    assert np.isfinite(detector.outlier_scores_).all()


@pytest.mark.parametrize("contamination", [0, 0.6, "auto", np.nan])
def test_an_impossible_contamination_is_named(contamination):
    with pytest.raises(ValueError, match="contamination must be"):
        KernelOutlierDetector(contamination=contamination).fit(NORMAL)


def test_a_long_table_needs_no_matrix_of_all_rows():
    X = rng.normal(size=(20_000, 3))
    X[:1000] += 5
    detector = KernelOutlierDetector()
    assert peak_bytes(lambda: detector.fit(X)) < 8 * len(X) * 500 / 2
    assert roc_auc_score(np.arange(len(X)) < 1000, detector.outlier_scores_) > 0.99


def test_hidden_tumours_are_found_as_well_as_by_the_peers():
    (table,) = screening(quick=True).tables.values()
    assert table[0]["ours"] > 0.9 and table[0]["lead over the better peer"] > -0.05
