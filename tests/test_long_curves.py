"""Curves from a table of visits, and the bands around them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kernelthesis import FunctionalRegressor, FunctionalRegressorCV, curves_from_long
from kernelthesis.plots import plot_band

VISITS = {
    "who": ["b", "a", "c", "a", "b", "a"],
    "day": ["03/01/2024", "28/01/2024", "02/01/2024", "02/01/2024", "01/01/2024", "15/01/2024"],
    "kg": [71.0, 62.0, None, 60.0, 70.0, None],
    "town": ["Pau", None, "Pau", "Nice", "Pau", "Nice"],
    "age": [9, 7, 8, 7, 9, 7],
}
QUICK = {"loss": "squared", "basis": "spline", "n_basis": 5}


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    "form", [dict, records, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]
)
def test_every_container_gives_the_same_curves(form):
    X, Y, grids = curves_from_long(form(VISITS), "who", "day", "kg")
    X = X.to_pydict() if isinstance(X, pa.Table) else X
    assert {name: list(X[name]) for name in ("town", "age")} == {
        "town": ["Nice", "Pau"],
        "age": [7, 9],
    }
    assert [curve.tolist() for curve in Y] == [[60, 62], [70, 71]]
    assert [np.diff(times).item() / 86_400 for times in grids] == [26, 2]


def test_a_pandas_frame_keeps_its_types_and_names_its_subjects():
    frame = pd.DataFrame(VISITS, index=[3, 3, 0, 9, 1, 2]).astype({"age": "category"})
    X, _, _ = curves_from_long(frame, "who", "day", "kg")
    assert X.index.tolist() == ["a", "b"] and X["age"].dtype == "category"
    assert X.loc["a"].tolist() == ["Nice", 7]
    assert curves_from_long(frame[["who", "day", "kg"]], "who", "day", "kg")[0].shape == (2, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": [1, 5, 2, 5, 3, 4]}, "Subject 'a' has the same 'day' twice, in rows 1 and 3"),
        ({"age": [9, 7, 8, 7, 10, 7]}, "Subject 'b' has different values of 'age' in rows 0 and 4"),
        ({"day": [1, None, 2, 5, 3, 4]}, "'day' is missing in row 1"),
        ({"who": [None, *"acaba"]}, "'who' is missing in row 0"),
        ({"kg": 6 * [None]}, "'kg'"),
    ],
)
def test_faulty_visits_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        curves_from_long(VISITS | change, "who", "day", "kg")


def test_an_unknown_column_is_named():
    with pytest.raises(ValueError, match="three of the columns"):
        curves_from_long(VISITS, "who", "week", "kg")


def study(n_subjects, rng):
    """Return shuffled visits at uneven times, with a line of its own for each subject."""
    who = np.repeat(np.arange(n_subjects), 5)
    dose, arm = rng.uniform(0, 1, n_subjects)[who], rng.choice(["u", "v"], n_subjects)[who]
    time = np.tile([0, 0.25, 0.5, 0.75, 1], n_subjects)
    time += np.tile([0, 1, 1, 1, 0], n_subjects) * rng.uniform(-0.12, 0.12, len(who))
    own = 0.2 * rng.normal(size=(n_subjects, 2))[who]
    value = 2 * dose * time + 2 * (arm == "u") + own[:, 0] + own[:, 1] * time
    value += 0.1 * rng.normal(size=len(who))
    frame = pd.DataFrame({"who": who, "t": time, "y": value, "dose": dose, "arm": arm})
    return curves_from_long(frame.sample(frac=1, random_state=0), "who", "t", "y")


@pytest.mark.parametrize("kernel", ["table", "linear"])
def test_bands_hold_new_subjects_on_their_own_grids(kernel):
    rng = np.random.default_rng(0)
    X_new, Y_new, grids_new = study(400, rng)
    whole, points = [], []
    for _ in range(8):
        X, Y, grids = study(45, rng)
        model = FunctionalRegressorCV(kernel=kernel, **QUICK).fit(X, Y, grids=grids)
        for simultaneous, found in (True, whole), (False, points):
            lower, upper = model.predict_interval(X_new, simultaneous=simultaneous)
            for low, high, times, values in zip(lower, upper, grids_new, Y_new, strict=True):
                above = np.interp(times, model.grid_, low) <= values
                found.append(above & (values <= np.interp(times, model.grid_, high)))
    assert model.score(X_new, Y_new, grids=grids_new) > 0.85
    assert 0.87 <= np.all(whole, axis=1).mean() <= 0.94
    assert 0.86 <= np.mean(points) <= 0.95


@pytest.mark.parametrize("noise", ["independent", "walk"])
def test_the_simultaneous_band_holds_finely_sampled_curves(noise):
    rng = np.random.default_rng(0)

    def draw(n):
        x, steps = rng.uniform(-1, 1, (n, 1)), 0.2 * rng.normal(size=(n, 40))
        errors = steps if noise == "independent" else steps.cumsum(axis=1) / 4
        return x, np.sin(2 * x + np.linspace(0, 3, 40)) + errors

    X_new, Y_new = draw(500)
    held = []
    for _ in range(10):
        model = FunctionalRegressorCV(kernel="rbf", **QUICK).fit(*draw(60))
        lower, upper = model.predict_interval(X_new, simultaneous=True)
        held.append(((lower <= Y_new) & (Y_new <= upper)).all(axis=1).mean())
    assert 0.87 <= np.mean(held) <= 0.94
    inner = model.predict_interval(X_new)
    assert (lower <= inner[0]).all() and (inner[1] <= upper).all()


def test_the_plot_shows_both_bands_and_the_visits():
    X, Y, grids = study(25, np.random.default_rng(0))
    model = FunctionalRegressorCV(kernel="linear", **QUICK).fit(X, Y, grids=grids)
    ax = plot_band(model, X[:1], Y[:1], grids=grids[:1])
    assert len(ax.collections) == 2
    np.testing.assert_array_equal(ax.lines[-1].get_xydata(), np.c_[grids[0], Y[0]])
    with pytest.raises(ValueError, match="25 rows"):
        plot_band(model, X)
    with pytest.raises(ValueError, match="needs 99"):
        model.predict_interval(X, coverage=0.99, simultaneous=True)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_zoned_visits_are_counted_as_a_zoned_grid_is(form):
    # The clock runs back during this night, so it shows two o'clock twice.
    hours = pd.date_range("2023-10-28 22:00", periods=8, freq="h", tz="Europe/Paris")
    slopes = np.repeat(np.linspace(1, 2, 12), 8)
    visits = {"who": np.repeat(range(12), 8), "at": np.tile(hours, 12), "slope": slopes}
    frame = pd.DataFrame(visits).assign(kwh=slopes * np.tile(range(8), 12))
    X, Y, grids = curves_from_long(form(frame), "who", "at", "kwh")
    np.testing.assert_array_equal(np.diff(grids[0]), 3600)
    model = FunctionalRegressor(kernel="linear", alpha=1e-8).fit(X, Y, grids=grids)
    np.testing.assert_allclose(model.predict(X, grid=hours), Y, atol=1e-4)
