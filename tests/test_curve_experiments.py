"""The lip experiment, its benchmark suite and the plot of robust weights."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kernelthesis import OVKRegressor
from kernelthesis.benchmarks import curves
from kernelthesis.experiments import lip
from kernelthesis.experiments.lip import left_out_errors, tuned_models
from kernelthesis.kernels import Gaussian
from kernelthesis.losses import EpsilonSVR, Huber
from kernelthesis.plots import plot_robust_weights

X = np.linspace(0, 3, 30)[:, None]
Y = np.sin(X[:, 0]) + 20 * (np.arange(30) == 4) + 50 * (np.arange(30) == 21)


@pytest.mark.needs_data("lip")
def test_huber_beats_the_published_lip_error():
    report = lip(quick=True)
    (row,), _ = report.tables.values()
    assert row["Huber"] < 0.7491 < row["ridge"] < 0.7726
    assert row["Huber, real curves"] < row["ridge, real curves"]
    assert len(report.figure.axes) == 3


def test_the_tuned_models_learn_from_a_gram_matrix():
    outputs, models = np.sin(X[::5] + np.linspace(0, 6, 40)), tuned_models(0)
    K = Gaussian(0.3)(X[::5])
    errors = {name: left_out_errors(models[name], K, outputs) for name in ["mean curve", "ridge"]}
    assert errors["ridge"].mean() < errors["mean curve"].mean() / 2


def test_the_quick_suite_needs_little_memory():
    lines = list(curves(quick=True))
    assert len(lines) == 3
    assert all(0 < line.value <= 250 for line in lines)


def drawn(ax):
    return {line.get_label(): list(line.get_xdata()) for line in ax.lines[1:]}


def test_the_plot_marks_the_outliers_and_labels_the_worst():
    model, ax = OVKRegressor(loss=Huber(0.5)).fit(X, Y), plt.subplots()[1]
    assert plot_robust_weights(model, n_labels=1, ax=ax) is ax
    assert drawn(ax)["turned down (2)"] == [4, 21]
    assert [label.get_text() for label in ax.texts] == ["21"]


def test_the_plot_looks_inside_pipelines_and_searches():
    search = GridSearchCV(OVKRegressor(loss=Huber(0.5)), {"alpha": [1.0]}, cv=2)
    ax = plot_robust_weights(make_pipeline(StandardScaler(), search).fit(X, Y))
    assert drawn(ax)["turned down (2)"] == [4, 21]


def test_rows_inside_the_tube_are_not_called_outliers():
    ax = plot_robust_weights(OVKRegressor(loss=EpsilonSVR(100.0)).fit(X, Y))
    ax.figure.canvas.draw()
    assert drawn(ax) == {"kept (0)": [], "turned down (0)": [], "weight zero (30)": [*range(30)]}


def test_the_plot_refuses_an_unfitted_model():
    with pytest.raises(ValueError, match="fitted"):
        plot_robust_weights(OVKRegressor())
