"""Save a model of each estimator, with its predictions, for later versions to load.

Run `python tests/saved_models.py` at a release. It fills the current version's folder, with the
public signatures too, and never overwrites a file.
"""

import inspect
import json
import pickle
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

import kernelthesis as kt
from kernelthesis import kernels, losses, operators

FOLDER = Path(__file__).parent / "saved"
METHODS = ["predict", "predict_proba", "transform", "reconstruction_error", "candidate_scores"]


# Saved models refer to these two functions by name: keep them.
def dot_products(A, B):
    return A @ B.T


def favours_positive_outputs(X, y):
    return 1.0 + (y > 0)


def fitted_models():
    """Yield a name, a fitted model and new inputs. Together they hold every kernel and loss."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(24, 3))
    Y = np.sin(X[:, :2]) + 0.1 * rng.normal(size=(24, 2))
    y, curves = Y[:, 0], np.sin(X[:, :1] + np.linspace(0, 6, 7))
    words = ["".join(word) for word in rng.choice(list("abc"), (24, 6))]
    algebra = 2.0 * kernels.Laplacian() * kernels.Polynomial(2) + dot_products
    nested = losses.Insensitive(losses.LipschitzEnvelope(losses.MoreauEnvelope("power", 1.0), 1.0))
    terms = [
        ("linear", operators.OutputCovariance()),
        (kernels.Gaussian(base=kernels.Tanimoto()), None),
    ]
    seed = {"random_state": 0}
    for name, model, inputs, outputs in [
        ("regressor", kt.OVKRegressor(loss="huber"), X, Y),
        ("regressor_algebra", kt.OVKRegressor(kernel=algebra, loss=nested), X, y),
        (
            "regressor_sum",
            kt.OVKRegressor(operator=operators.SumOfSeparable(terms), loss="exponential"),
            X,
            Y,
        ),
        ("regressor_landmarks", kt.OVKRegressor(landmarks=8, loss="epsilon_svr", **seed), X, Y),
        ("regressor_gram", kt.OVKRegressor(kernel=kernels.Precomputed(X @ X.T)), np.arange(24), y),
        ("regressor_cv", kt.OVKRegressorCV(), X, Y),
        ("iokr", kt.IOKR(output_kernel=kernels.Spectrum(2), loss="epsilon_ridge"), X, words),
        ("iokr_margin", kt.IOKR(loss="max_margin"), X, (Y > 0).astype(int)),
        (
            "functional",
            kt.FunctionalRegressor(kernel=kernels.Integral("rbf"), loss="huber"),
            X,
            curves,
        ),
        ("automatic", kt.AutoKernelRegressor(), X, np.exp(2 * Y)),
        ("classifier", kt.AutoKernelClassifier(), X, np.where(y > 0, "up", "down")),
        ("detector", kt.KernelOutlierDetector(), X, None),
        ("table_kernel", kt.OVKRegressor(kernel="table"), X, y),
        ("automatic_landmarks", kt.AutoKernelRegressor(landmarks=8), X, y),
        (
            "quantiles",
            kt.KernelQuantileRegressor(kernel=kernels.Matern(gamma=[1, 0.5, 0.1]), alpha=0.3),
            X,
            y,
        ),
        (
            "cellwise",
            kt.OVKRegressor(loss="cellwise_huber", missing="skip"),
            X,
            np.where(Y > 0.8, np.nan, Y),
        ),
        ("iokr_cv", kt.IOKRCV(), X, (Y > 0).astype(int)),
        ("iokr_rank", kt.IOKR(output_kernel=kernels.Spectrum(2), rank=2), X, words),
        (
            "hybrid",
            kt.OutputKernelRegressor(kt.OVKRegressor(), output_kernel=kernels.Spectrum(2)),
            X,
            words,
        ),
        (
            "features",
            kt.KernelFeatures(kernel=kernels.Spectrum(2), landmarks=3, **seed),
            words,
            None,
        ),
        ("mom_kernel", kt.MoMRegressor(kernel="rbf", landmarks=3, **seed), X, y),
        ("functional_cv", kt.FunctionalRegressorCV(), X, curves),
        ("autoencoder", kt.KernelAutoencoder(), X, None),
        (
            "autoencoder_strings",
            kt.KernelAutoencoder(feature_kernel=kernels.Spectrum(2)),
            words,
            None,
        ),
        ("deep_iokr", kt.DeepIOKR(hidden_sizes=(2,), landmarks=12, **seed), X, Y),
        ("mom_regressor", kt.MoMRegressor(**seed), X, Y),
        ("mom_classifier", kt.MoMClassifier(**seed), X, y > 0),
        ("mom_metric", kt.MoMMetricLearner(**seed), X, y > 0),
        ("mom_ranker", kt.MoMRanker(**seed), X, y),
        (
            "tournament",
            kt.TournamentSearch([kt.OVKRegressor(), kt.MoMRegressor(**seed)], **seed),
            X,
            y,
        ),
        ("debiased", kt.DebiasedEstimator(kt.OVKRegressor(), [favours_positive_outputs]), X, y),
    ]:
        yield name, model.fit(inputs, outputs), inputs[:4]


def special_uses():
    """Yield a name, a fitted object, and the calls (method, arguments, options) to replay."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 3))
    Y = np.sin(X) + 0.1 * rng.normal(size=(30, 3))
    K, labels, seed = kernels.Gaussian(0.3)(X), (Y > 0).astype(int), {"random_state": 0}
    few = {"landmarks": 9, **seed}
    frame, named_Y = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(Y, columns=list("uvw"))
    singular = operators.Separable([[2, 1, 0], [1, 0.5, 0], [0, 0, 1]])
    covariance = {"operator": operators.OutputCovariance()}
    for name, model, inputs, outputs in [
        ("landmarks_operator", kt.OVKRegressor(loss="huber", operator=singular, **few), X, Y),
        ("landmarks_covariance", kt.OVKRegressor(**covariance, **few), X, Y),
        ("precomputed", kt.OVKRegressor(kernel="precomputed", loss="epsilon_svr"), K, Y),
        ("precomputed_landmarks", kt.OVKRegressor(kernel="precomputed", **few), K, Y),
        ("precomputed_iokr", kt.IOKR(kernel="precomputed"), K, labels),
        ("precomputed_deep", kt.DeepIOKR(encoder_kernel="precomputed", hidden_sizes=2), K, Y),
        ("frame", kt.OVKRegressor(loss="huber"), frame, named_Y),
        ("frame_iokr", kt.IOKR(), frame, (named_Y > 0).astype(int)),
        ("frame_mom", kt.MoMRegressor(**seed), frame, Y[:, 0]),
        ("tuned", kt.OVKRegressorCV(kernel=["rbf", "linear"], cv=3), frame, Y),
        ("tuned_landmarks", kt.OVKRegressorCV(loss="squared", **covariance, **few), X, Y),
        ("iokr_landmarks", kt.IOKR(loss="huber", **covariance, **few), X, Y),
    ]:
        model.fit(inputs, outputs)
        calls = [(method, (inputs[:4],), {}) for method in METHODS if hasattr(model, method)]
        yield name, model, [*calls, ("score", (inputs, outputs), {})]

    hours = np.linspace(0, 24, 13)
    curves = np.sin(X[:, :1] + hours / 4)
    for name, options in {"fourier": {}, "pca": {"basis": "pca"}, "landmarks": few}.items():
        model = kt.FunctionalRegressor(grid=hours, loss="huber", **options).fit(X, curves)
        calls = [("predict", (X[:4],), {"grid": [0.5, 7.25, 23.0]}), ("score", (X, curves), {})]
        yield f"new_grid_{name}", model, calls

    words = ["".join(word) for word in rng.choice(list("abc"), (30, 6))]
    for name, model, data in [
        ("vectors", kt.KernelAutoencoder(), frame),
        ("landmarks", kt.KernelAutoencoder(loss="huber", **few), X),
        ("strings", kt.KernelAutoencoder(feature_kernel=kernels.Spectrum(2)), words),
    ]:
        codes = model.fit(data).transform(data[:4])
        calls = [("inverse_transform", (codes,), {}), ("score", (data,), {})]
        yield f"inverse_{name}", model, calls

    days = np.datetime_as_string(np.datetime64("2020-01-01") + np.arange(30))
    table = frame.assign(
        a=frame["a"].where(X[:, 1] < 1), town=np.where(X[:, 2] > 0, "Pau", "Nice"), day=days
    )
    for name, model, inputs, outputs in [
        ("automatic", kt.AutoKernelRegressor(), table, named_Y),
        ("tuned", kt.OVKRegressorCV(), X, Y),
        ("curves", kt.FunctionalRegressorCV(loss="squared"), X, curves),
    ]:
        calls = [("predict_interval", (inputs[:4],), {"coverage": 0.8})]
        yield f"intervals_{name}", model.fit(inputs, outputs), calls
    model = kt.KernelQuantileRegressor(alpha=0.3).fit(X, Y[:, 0])
    yield "new_levels", model, [("predict", (X[:4], [0.01, 0.3]), {})]
    raked = kt.calibrate(table[["town", "b"]], margins={"town": {"Pau": 3, "Nice": 7}, "b": 0.1})
    calls = [("mean", (Y,), {}), ("quantile", (Y[:, 0], 0.5), {}), ("regression", (X, Y[:, 0]), {})]
    yield "calibrate_result", raked, calls

    bias = np.column_stack([np.ones(30), np.exp(X[:, 0])])
    yield "debias_result", kt.debias(bias, np.arange(30) % 2), [("mean", (Y,), {})]
    model = kt.DebiasedEstimator(kt.OVKRegressor(), [favours_positive_outputs]).fit(X, Y[:, 0])
    scorer = kt.debiased_scorer("r2")
    yield "debiased_scorer", scorer, [("__call__", (model, X, Y[:, 0]), {})]


def mixed_table(n_rows, seed):
    """Return a frame with every kind of cell that a spreadsheet holds, and two outputs."""
    rng = np.random.default_rng(seed)
    hours = rng.integers(0, 3 * 365 * 24, n_rows)
    moments = pd.Timestamp("2019-01-01") + pd.to_timedelta(hours, "h")
    area = rng.lognormal(4, 0.5, n_rows)
    town = rng.choice(["Pau", "Nice", "Lille", "Metz", None], n_rows, p=[0.4, 0.3, 0.2, 0.01, 0.09])
    shop = rng.integers(0, 80, n_rows)
    frame = pd.DataFrame(
        {
            "id": [f"row{seed}-{row}" for row in range(n_rows)],
            "area": np.where(rng.random(n_rows) < 0.1, np.nan, area),
            "town": town,
            "shop": [f"shop {number}" for number in shop],
            "floor": pd.Categorical(rng.integers(0, 3, n_rows)),
            "lift": rng.random(n_rows) < 0.5,
            "sold": moments,
            "seen": moments.tz_localize("UTC").tz_convert("Europe/Paris"),
            "built": np.where(rng.random(n_rows) < 0.1, "NA", moments.strftime("%Y-%m-%d")),
            "rooms": np.where(rng.random(n_rows) < 0.1, "?", rng.integers(1, 6, n_rows)),
            "country": "France",
        }
    )
    rent = area * np.where(town == "Nice", 3, 1) * rng.lognormal(0, 0.1, n_rows)
    visits = np.sin(2 * np.pi * hours / 24) + np.cos(shop) + frame["floor"].astype(int)
    return frame, pd.DataFrame({"rent": rent, "visits": visits})


def tables():
    """Yield automatic models of a mixed table, in the form of `special_uses`."""
    frame, outputs = mixed_table(200, seed=0)
    new_rows, new_outputs = mixed_table(12, seed=1)
    new_rows.loc[0, "town"] = "Brest"
    gappy = outputs.mask(np.eye(200, 2, dtype=bool))
    gappy.loc[5, "rent"] = 1e6
    for name, model, targets in [
        ("mixed", kt.AutoKernelRegressor(), outputs),
        ("landmarks", kt.AutoKernelRegressor(landmarks=20), outputs["rent"]),
        ("gaps", kt.AutoKernelRegressor(robust=True, missing="skip"), gappy),
    ]:
        truth = new_outputs if targets.ndim == 2 else new_outputs["rent"].to_numpy()
        calls = [
            ("predict", (new_rows,), {}),
            ("predict_interval", (new_rows,), {}),
            ("score", (new_rows, truth), {}),
            ("__getattribute__", ("feature_importances_",), {}),
        ]
        yield f"table_{name}", model.fit(frame, targets), calls
    rows = frame[["area", "town", "lift"]].to_numpy().tolist()
    model = kt.AutoKernelRegressor().fit(rows, outputs["rent"])
    yield "table_rows", model, [("predict", (rows[:12],), {})]


def every_kind():
    """Yield models of text, molecules, sets, vectors and curves, in the same form."""
    rng = np.random.default_rng(2)
    size = rng.integers(2, 12, 40)
    table = {
        "note": [f"batch {row} was {'rather ' * (n % 3)}dry" for row, n in enumerate(size)],
        "smiles": ["C" * n + "C(=O)O" for n in size],
        "tags": [{f"tag {n % 3}", f"lot {n % 4}"} for n in size],
        "embedding": list(rng.normal(size=(40, 4))),
        "spectrum": list(np.sin(np.outer(size, np.linspace(0, 1, 25)))),
        "price": [f"{1000 * n + 0.5:,.2f}" for n in size],
        "day": [f"{n + 13}/03/2021" for n in size],
    }
    y = np.log(size) + 0.1 * rng.normal(size=40)
    new_rows = ({name: cells[:4] for name, cells in table.items()},)
    calls = [("predict", new_rows, {}), ("predict_interval", new_rows, {})]
    yield "kinds", kt.AutoKernelRegressor().fit(table, y, groups=np.arange(40) // 2), calls
    calls = [("predict_proba", new_rows, {}), ("predict_set", new_rows, {})]
    yield "kinds_classifier", kt.AutoKernelClassifier(landmarks=5).fit(table, y > 2), calls
    calls = [("score_samples", new_rows, {})]
    yield "kinds_detector", kt.KernelOutlierDetector().fit(table), calls


def fitted_attributes(model):
    return {name for name in vars(model) if name.endswith("_") and not name.startswith("_")}


def records():
    for name, model, X in fitted_models():
        outputs = {
            method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)
        }
        yield name, {"model": model, "X": X, "outputs": outputs}
    for name, model, calls in chain(special_uses(), tables(), every_kind()):
        answers = [getattr(model, method)(*args, **options) for method, args, options in calls]
        yield name, {"model": model, "calls": calls, "answers": [np.asarray(a) for a in answers]}


class PortablePickler(pickle.Pickler):
    """Stores pandas objects as plain values: its own pickles do not load in an older pandas."""

    def reducer_override(self, item):
        if isinstance(item, pd.DataFrame):
            return pd.DataFrame, (item.to_dict("list"),)
        if isinstance(item, pd.Timestamp):
            return item.to_pydatetime().__reduce__()
        return NotImplemented


def parameters(function):
    """Return the name, kind and default of each parameter. A required one has the default None."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def signatures():
    """Map each public function, class, method and property to its parameters."""
    import api

    found = {}
    for module in api.SECTIONS:
        for name, item in api.public(module).items():
            found[f"{module}:{name}"] = parameters(item)
            for method, member in inspect.getmembers(item) if inspect.isclass(item) else []:
                owner = next((c for c in item.__mro__ if method in vars(c)), object)
                ours = owner.__module__.startswith("kernelthesis")
                listed = method[0] != "_" and not method.endswith("_request")
                if ours and listed and hasattr(member, "__get__"):
                    plain = inspect.isfunction(member)
                    found[f"{module}:{name}.{method}"] = parameters(member) if plain else None
    return found


def save():
    folder = FOLDER / kt.__version__
    folder.mkdir(parents=True, exist_ok=True)
    for name, record in records():
        if not (path := folder / f"{name}.pickle").exists():
            with path.open("wb") as file:
                attributes = fitted_attributes(record["model"])
                PortablePickler(file, protocol=5).dump(record | {"attributes": attributes})
    if not (path := folder / "signatures.json").exists():
        lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in signatures().items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    import saved_models  # so that the functions above are saved under this name, not __main__

    sys.path.append(str(Path(__file__).parents[1] / "nbs" / "_book"))
    saved_models.save()
