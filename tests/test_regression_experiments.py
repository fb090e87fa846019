"""The experiments and benchmark suites of vector regression, in their quick form."""

import numpy as np

from kernelthesis import benchmarks, experiments
from kernelthesis.experiments.completion import corrupted_digits


def test_digits_robust_losses_undo_most_of_the_damage():
    report = experiments.digits(quick=True)
    (rows,) = report.tables.values()
    error = {row["model"]: row["test error"] for row in rows}
    for robust in ("Huber", "ε-SVR"):
        assert error[robust] < 1.3 * error["ridge on clean data"] < error["ridge"] / 2
    assert all(row["duality gap"] <= 1e-6 for row in rows)
    assert len(report.figure.axes) == len(rows) + 2


def test_only_the_training_outputs_of_the_digits_are_corrupted():
    data = corrupted_digits()
    np.testing.assert_array_equal((data.Y_train != data.Y_clean).any(axis=1), data.corrupted)
    assert data.corrupted.mean() == 0.15
    assert max(data.X_train.max(), data.X_test.max(), data.Y_test.max()) == 1


def test_regression_suite_yields_every_ceiling():
    lines = list(benchmarks.regression(quick=True))
    assert [line.at_most for line in lines if line.at_most] == [1, 3, 3, 5, 1, 5, 8, 15, 4]
    assert all(0 < line.value < np.inf for line in lines)
