import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize

from kernelthesis import IOKRCV
from kernelthesis.benchmarks import structured
from kernelthesis.datasets import load_yeast
from kernelthesis.experiments import bibtex, hybrid, tags
from kernelthesis.experiments.bibtex import published_model, row_f1, standardised_bibtex
from kernelthesis.experiments.tags import first_rows, rank_table
from kernelthesis.kernels import Gaussian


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


def test_the_suite_reports_every_rival():
    lines = list(structured(quick=True))
    assert [line.unit for line in lines[4:]] == 3 * ["points of F1"]
    assert 50 < lines[0].value < lines[2].value <= 100


@pytest.mark.needs_data("yeast")
def test_cutting_the_directions_equals_fitting_at_that_rank():
    data = first_rows(load_yeast(), 80)
    tuned = IOKRCV(kernel=Gaussian(1.0), output_kernel="tanimoto", alphas=[0.1], rank=[None])
    table = rank_table(tuned.fit(data.X_train, data.Y_train), data, [2, 8])
    for row, rank in zip(table, [2, 8, None], strict=True):
        score = tuned.set_params(rank=[rank]).fit(data.X_train, data.Y_train).score
        assert row["F1"] == pytest.approx(100 * score(data.X_test, data.Y_test))


@pytest.mark.needs_data("yeast", "bibtex")
def test_the_tags_report_holds_the_rivals_and_the_ranks():
    report = tags(quick=True)
    (ours, *rivals), _, ranks = report.tables.values()
    for row in rivals:
        assert row["IOKRCV's lead"] == pytest.approx(ours["F1"] - row["F1"], abs=0.006)
    assert ranks[0]["rank"] < ranks[-1]["rank"]
    assert ranks[0]["F1"] < ranks[-1]["F1"]
    assert len(report.figure.axes) == 2


@pytest.mark.needs_data("yeast", "bibtex", "nci")
def test_the_comparison_scores_every_model_on_every_task():
    report = hybrid(quick=True)
    assert list(report.tables) == [ax.get_title() for ax in report.figure.axes]
    for first, *others in report.tables.values():
        for row in others:
            assert row["IOKRCV's lead"] == pytest.approx(first["score"] - row["score"], abs=0.006)
    # A model that ignores its inputs names the same ten of the sixty molecules for every row.
    assert report.tables["NCI"][-1]["score"] == pytest.approx(100 * 10 / 60)
