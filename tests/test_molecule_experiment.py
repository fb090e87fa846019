"""The experiment on molecules: it learns, it tunes on training rows only, and ε gives sparsity."""

import numpy as np
import pytest

from kernelthesis import OVKRegressor
from kernelthesis.experiments import molecules
from kernelthesis.experiments.molecules import best_setting, held_out_errors
from kernelthesis.kernels import Gaussian, Precomputed


@pytest.mark.needs_data("nci")
def test_the_quick_run():
    report = molecules(quick=True)
    errors = {row["method"]: row["mean"].mean for row in report.tables["Test error over variance"]}
    assert max(errors["kernel ridge"], errors["DeepIOKR 5"]) < 1 < errors["plain kernel ridge"]
    squared, wide = report.tables["Reconstruction under the ε-insensitive loss"]
    assert squared["dropped, α default"].mean == 0 < wide["dropped, α default"].mean
    assert len(report.figure.axes) == 7


def test_a_setting_is_chosen_without_the_test_scores():
    x = np.random.default_rng(0).uniform(-3, 3, (60, 1))
    kernel, Y = Precomputed(Gaussian(1.0)(x)), np.c_[np.sin(x), np.cos(x)]
    settings = {str(alpha): OVKRegressor(kernel=kernel, alpha=alpha) for alpha in (1e6, 1e-3)}
    train, test = np.split(np.arange(60), [40])
    hidden = Y.copy()
    hidden[test] = np.nan
    assert best_setting(settings, hidden, train, n_trees=1, seed=0) == "0.001"
    of_the_mean = np.mean((Y[test] - Y[train].mean(axis=0)) ** 2, axis=0) / Y[test].var(axis=0)
    found = held_out_errors(settings["1000000.0"], Y, train, test, n_trees=1, seed=0)
    np.testing.assert_allclose(found[""], of_the_mean, rtol=1e-3)
