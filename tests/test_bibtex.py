import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize

from kernelthesis.benchmarks import structured
from kernelthesis.experiments import bibtex
from kernelthesis.experiments.bibtex import published_model, row_f1, standardised_bibtex


@pytest.mark.needs_data("bibtex")
def test_each_family_is_tested_with_its_best_validation_setting():
    tested, tried = bibtex(quick=True).tables.values()
    assert tested[1]["F1"] > 15
    for row in tested[2:]:
        family = [other for other in tried if other["model"] == row["model"]]
        assert row["setting"] == max(family, key=lambda other: other["F1"])["setting"]


@pytest.mark.needs_data("bibtex")
def test_row_scores_average_to_scikit_learns_f1():
    data = standardised_bibtex()
    X, Y, X_new, Y_new = data.X_train[:200], data.Y_train[:200], data.X_test[:99], data.Y_test[:99]
    expected = f1_score(Y_new, published_model().fit(X, Y).predict(X_new), average="samples")
    assert row_f1({}, X, Y, X_new, Y_new).mean() == pytest.approx(100 * expected)


@pytest.mark.needs_data("bibtex")
def test_max_margin_fails_by_its_flat_kernel_and_recovers_with_a_centred_one():
    data = standardised_bibtex()
    X, Y, X_new, Y_new = data.X_train[:400], data.Y_train[:400], data.X_test[:99], data.Y_test[:99]
    flat = published_model().set_params(loss="max_margin").fit(X, Y)
    assert len(np.unique(flat.predict(X_new), axis=0)) == 1
    cosine = {"loss": "max_margin", "kernel": "linear"}
    recovered = row_f1(cosine, normalize(X), Y, normalize(X_new), Y_new).mean()
    assert recovered > 0.9 * row_f1({}, X, Y, X_new, Y_new).mean()


def test_the_suite_reports_both_targets():
    accuracy, cost = structured(quick=True)
    assert (accuracy.at_least, cost.at_most) == (44.7, 2.5)
    assert 50 < accuracy.value <= 100
