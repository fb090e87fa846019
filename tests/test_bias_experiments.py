"""The plots, experiments and benchmark on biased samples."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kernelthesis import debias
from kernelthesis.benchmarks import debiasing
from kernelthesis.datasets import load_shrubs
from kernelthesis.experiments import adult, bias, gas_turbine, schools, shrubs
from kernelthesis.experiments.bias import _SELECTIONS, _excess_risks
from kernelthesis.plots import plot_debiased, plot_overlap


@pytest.mark.parametrize("n_samples", [1, 3, 40])
def test_plot_overlap(n_samples):
    biases = np.random.default_rng(0).uniform(1, 2, size=(400, n_samples))
    result = debias(pd.DataFrame(biases).add_prefix("site "), np.arange(400) % n_samples)
    ax = plot_overlap(result)
    assert_allclose(ax.images[0].get_array(), result.overlap)
    assert ax.get_yticklabels()[0].get_text() == "site 0" and len(ax.get_yticks()) <= 13


def test_plot_debiased():
    lengths, ax = pd.Series([1.0, 2.0, 4.0, 4.0], name="length"), plt.subplots()[1]
    assert plot_debiased(debias(lengths), lengths, bins=[0, 3, 6], ax=ax) is ax
    masses = [3 * patch.get_data().values for patch in ax.patches]
    assert_allclose(masses, [[0.5, 0.5], [0.75, 0.25]])
    assert ax.get_xlabel() == "length"
    with pytest.raises(ValueError, match="values has shape"):
        plot_debiased(debias(lengths), np.ones((4, 2)))


def test_bias_experiment_shows_the_rule():
    cases, diabetes = bias(quick=True).tables.values()
    for row in cases[1:]:
        assert row["debiased"].mean < row["plain"].mean / 10
    assert abs(diabetes[1]["mean error"].mean) < diabetes[0]["mean error"].mean / 3


def test_debiasing_costs_when_the_model_is_right():
    # The cost is only a factor of two, which the ten draws of the quick run cannot resolve.
    rng = np.random.default_rng(0)
    risks = [_excess_risks(_SELECTIONS["x"], 2, 500, rng) for _ in range(150)]
    plain, debiased, _ = np.mean(risks, axis=0)
    assert debiased > 1.3 * plain


@pytest.mark.needs_data("adult")
def test_adult():
    accuracy, _, figures = adult(quick=True).tables.values()
    assert all(row["debiased"].mean > row["plain"].mean + 3 for row in accuracy)
    assert all(row["auto"].mean > row["plain"].mean + 3 for row in accuracy)
    share = figures[0]
    assert share["raw"].mean > 0.45
    assert abs(share["debiased"].mean - share["truth"]) < 3 * share["debiased"].std / np.sqrt(20)


@pytest.mark.needs_data("shrubs")
def test_shrubs():
    width = shrubs(quick=True).tables["Means"][0]
    assert_allclose(width["debiased"], 1 / np.mean(1 / load_shrubs().width))
    assert_allclose(width["standard error"], width["bootstrap error"], rtol=0.2)


@pytest.mark.needs_data("gas_turbine")
def test_weights_repair_a_planted_drift():
    errors, means = gas_turbine(quick=True).tables.values()
    assert all(row["auto"].mean < 0.9 * row["plain"].mean for row in errors[:2])
    assert_allclose(means[0]["calibrated"].mean, means[0]["test rows"].mean, rtol=0.1)


@pytest.mark.needs_data("schools")
def test_schools():
    cases, draws, _, shapes = schools(quick=True).tables.values()
    for row in cases:
        assert float(row["relative gap from R"]) <= 1e-6
        tolerance = 0.15 if "median" in row["case"] else 0.03
        assert_allclose(row["standard error"], row["R's standard error"], rtol=tolerance)
    for row in draws:
        assert abs(row["raked"].mean - row["truth"]) < abs(row["raw"] - row["truth"]) / 4
    assert all(row['calibrate, kernel="rbf"'] > 80 for row in shapes)


def test_benchmark_agrees_with_pymbar():
    pytest.importorskip("pymbar")
    differences = [line.value for line in debiasing(quick=True) if "difference" in line.unit]
    assert len(differences) == 2 and max(differences) < 1e-7
