"""Save a model of each estimator, with its predictions, for later versions to load.

Run `python tests/saved_models.py` before a release. It adds a folder for the current version, and
never touches an earlier one.
"""

import pickle
from pathlib import Path

import numpy as np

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


def fitted_attributes(model):
    return {name for name in vars(model) if name.endswith("_") and not name.startswith("_")}


def save():
    folder = FOLDER / kt.__version__
    folder.mkdir(parents=True)
    for name, model, X in fitted_models():
        outputs = {
            method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)
        }
        record = {
            "model": model,
            "X": X,
            "outputs": outputs,
            "attributes": fitted_attributes(model),
        }
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(record, protocol=5))


if __name__ == "__main__":
    import saved_models  # so that the functions above are saved under this name, not __main__

    saved_models.save()
