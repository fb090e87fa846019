"""The experiments and benchmark suites of vector regression, in their quick form."""

import numpy as np
import pytest

from kernelthesis import benchmarks, experiments
from kernelthesis.experiments.digits import corrupted_digits


def test_digits_robust_losses_undo_most_of_the_damage():
    report = experiments.digits(quick=True)
    (rows,) = report.tables.values()
    error = {row["model"]: row["test error"] for row in rows}
    for robust in ("Huber", "ε-SVR"):
        assert error[robust] < 1.3 * error["ridge on clean data"] < error["ridge"] / 2
    assert all(row["duality gap"] <= 1e-6 for row in rows)
    assert len(report.figure.axes) == len(rows) + 2


def test_pixels_cellwise_losses_beat_row_wise_ones_and_imputation():
    corrupted, missing = (
        {row["model"]: row["against clean"] for row in rows}
        for rows in experiments.pixels(quick=True).tables.values()
    )
    assert corrupted["cell-wise Huber"] < 1.3 < corrupted["row-wise Huber"]
    assert missing["skip missing cells"] < min(1.2, missing["impute the mean"])


def test_only_the_training_outputs_of_the_digits_are_corrupted():
    data = corrupted_digits()
    np.testing.assert_array_equal((data.Y_train != data.Y_clean).any(axis=1), data.corrupted)
    assert data.corrupted.mean() == 0.15
    assert max(data.X_train.max(), data.X_test.max(), data.Y_test.max()) == 1


def test_regression_suite_measures_each_fit_once():
    lines = list(benchmarks.regression(quick=True))
    assert len({line.work for line in lines}) == len(lines) == 24
    assert all(0 < line.value < np.inf for line in lines)


@pytest.mark.needs_data("yeast")
def test_yeast_robust_losses_tie_on_clean_labels_and_win_on_flipped_ones():
    report = experiments.yeast(quick=True)
    rows = {row["loss"]: row for row in report.tables["Test error, tuned on training data"]}
    for robust in ("Huber", "ε-SVR"):
        assert rows[robust]["clean labels"] == pytest.approx(
            rows["ridge"]["clean labels"], rel=0.05
        )
        assert rows[robust]["15% of rows flipped"].mean < rows["ridge"]["15% of rows flipped"].mean
    narrow, _, wide = (line.get_ydata() for line in report.figure.axes[3].lines)
    assert (narrow < wide).all()  # a wider ε drops more rows


def test_tuning_suite_measures_both_searches():
    lines = list(benchmarks.tuning(quick=True))
    assert len(lines) >= 2 and all(0 < line.value < np.inf for line in lines)
    assert lines[0].value < 1.25
