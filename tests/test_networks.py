"""What both kernel networks promise about their arguments and their state."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from kernelthesis import DeepIOKR, KernelAutoencoder
from kernelthesis.kernels import Gaussian, Laplacian, Matern
from kernelthesis.losses import Huber

X = np.random.default_rng(0).normal(size=(30, 3)) * [2, 1, 0.5]
Y = np.sin(X[:, :2])
both = pytest.mark.parametrize("model", [KernelAutoencoder(), DeepIOKR((2,))], ids=["KAE", "deep"])


class Tagged(Gaussian):
    pass


class Squashed(Gaussian):
    def _gram(self, A, B):
        return super()._gram(np.tanh(A), None if B is None else np.tanh(B))


@both
def test_a_subclass_of_gaussian_is_kept(model):
    tagged = clone(model).set_params(encoder_kernel=Tagged(), decoder_kernel=Tagged()).fit(X, Y)
    assert type(tagged.encoder_kernel_) is type(tagged.decoder_kernel_) is Tagged
    own = clone(model).set_params(encoder_kernel=Squashed()).fit(X, Y)
    assert_allclose(own.transform([[30, 30, 30]]), own.transform([[90, 90, 90]]))
    assert np.abs(own.transform([[30, 30, 30]])).max() > 1e-3
    with pytest.raises(ValueError, match="known derivative"):  # its parent's would be wrong
        clone(model).set_params(decoder_kernel=Squashed()).fit(X, Y)


@both
def test_a_failed_refit_leaves_the_model_as_it_was(model):
    def interrupted(A, B):
        raise KeyboardInterrupt

    frame = pd.DataFrame(X, columns=list("abc"))
    model = clone(model).fit(frame, Y)
    before = model.transform(frame), model.score(frame, Y)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(encoder_kernel=interrupted).fit(frame.add_prefix("x") + 5, Y + 5)
    assert_array_equal(model.transform(frame), before[0])
    assert model.score(frame, Y) == before[1]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (KernelAutoencoder(10_000), "n_components"),
        (KernelAutoencoder(decoder_sizes=(3, 10**9)), "decoder_sizes"),
        (KernelAutoencoder(encoder_sizes=10**9, landmarks=5), "encoder_sizes"),
        (DeepIOKR((10**9,)), "hidden_sizes"),
    ],
)
def test_an_oversize_layer_is_refused_by_name(model, name):
    with pytest.raises(ValueError, match=f"Lower {name}"):
        model.fit(X, Y)


@both
def test_a_cell_wise_loss_is_refused_by_name(model):
    with pytest.raises(ValueError, match=r"loss must be radial.*Cellwise"):
        clone(model).set_params(loss="cellwise_huber").fit(X, Y)


def masked(A):
    return np.ma.masked_array(A, A == A[4, 1])


def nullable(A):
    return pd.DataFrame(A).convert_dtypes().mask(A == A[4, 1])


@both
@pytest.mark.parametrize("hide", [masked, nullable])
def test_hidden_cells_are_refused_as_missing(model, hide):
    model = clone(model).fit(X, Y)
    calls = [lambda: model.fit(hide(X), Y), lambda: model.transform(hide(X))]
    if isinstance(model, DeepIOKR):
        calls += [lambda: model.fit(X, hide(Y)), lambda: model.score(X, hide(Y))]
    else:
        calls += [lambda: model.inverse_transform(hide(Y))]
        calls += [lambda: KernelAutoencoder(feature_kernel="rbf").fit(hide(X))]
    for call in calls:
        with pytest.raises(ValueError, match=r"missing|NaN"):
            call()


@pytest.mark.parametrize("kind", [Gaussian, Laplacian, Matern])
def test_one_gamma_per_column_is_a_rescaling_of_the_columns(kind):
    gammas = np.array([0.1, 0.4, 0.9])
    stretched = X * (gammas if kind is Laplacian else np.sqrt(gammas))
    own = DeepIOKR((2,), encoder_kernel=kind(gamma=gammas)).fit(X, Y)
    plain = DeepIOKR((2,), encoder_kernel=kind(gamma=1.0)).fit(stretched, Y)
    assert_allclose(own.transform(X), plain.transform(stretched), atol=1e-6)


@pytest.mark.parametrize("landmarks", [None, 12])
@pytest.mark.parametrize(
    "kernels",
    [
        ("matern", "matern", "matern"),
        (Matern(1.5, [0.1, 0.2, 0.3]), Matern(2.5, [0.1, 0.2, 0.1]), Matern(1.5, [0.3, 0.1])),
        (Gaussian([0.1, 0.2, 0.3]), Gaussian([0.1, 0.2, 0.1]), Gaussian([0.3, 0.1])),
    ],
)
def test_matern_and_column_widths_train_in_every_layer(kernels, landmarks):
    common = {"encoder_kernel": kernels[:2], "decoder_kernel": kernels[2], "landmarks": landmarks}
    common |= {"random_state": 0}
    for model in KernelAutoencoder(encoder_sizes=3, **common), DeepIOKR((3, 2), **common):
        curve, targets = model.fit(X, Y).loss_curve_, Y if isinstance(model, DeepIOKR) else X
        assert curve[-1] < min(0.9 * curve[0], targets.var(axis=0).sum() / 2)


def test_a_matern_kernel_acts_on_the_images_of_strings():
    words = ["banana", "bandana", "cherry", "sherry", "lemon", "melon"]
    model = KernelAutoencoder(5, feature_kernel="spectrum", encoder_kernel="matern").fit(words)
    assert list(model.inverse_transform(model.transform(words))) == words


@pytest.mark.parametrize(
    "model",
    [
        KernelAutoencoder(),
        KernelAutoencoder(1),
        KernelAutoencoder(encoder_sizes=3, encoder_kernel=("linear", "rbf")),
        KernelAutoencoder(feature_kernel="rbf"),
        KernelAutoencoder(loss="huber", tol=1e-8),
        DeepIOKR((2,), output_kernel="rbf"),
    ],
    ids=str,
)
def test_weight_zero_removes_a_row_and_weight_two_repeats_it(model):
    weights = np.arange(30) % 3
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(30), weights))
    spoilt = np.where(weights[:, None] == 0, 1e3, X)
    weighted, repeated = clone(model).fit(spoilt, Y, weights), clone(model).fit(X[rows], Y[rows])
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-3)
    assert_allclose(weighted.loss_curve_[-1], repeated.loss_curve_[-1], rtol=1e-5)
    assert_array_equal(weighted.support_, np.flatnonzero(weights))
    assert not weighted.robust_weights_[weights == 0].any()


@pytest.mark.parametrize("loss", ["squared", Huber(1.0)])
def test_weights_count_on_landmarks(loss):
    weights, landmarks = np.arange(30) % 3, np.array([0, 1, 2, 4, 5, 7, 8, 10])
    rows = np.repeat(np.arange(30), weights)
    model = DeepIOKR((2,), loss=loss, tol=1e-9, landmarks=landmarks).fit(X, Y, weights)
    same = clone(model).set_params(landmarks=rows.searchsorted(landmarks[1:])).fit(X[rows], Y[rows])
    assert_allclose(model.predict_embedding(X), same.predict_embedding(X), atol=1e-3)
    drawn = model.set_params(landmarks=8, random_state=0).fit(X, Y, weights).landmark_indices_
    assert len(drawn) == 8 and weights[drawn].all()
    with pytest.raises(ValueError, match="sample_weight 0"):
        model.set_params(landmarks=[0, 3]).fit(X, Y, weights)


def test_a_row_of_weight_zero_leaves_a_precomputed_matrix_its_columns():
    weights, gram = np.arange(30) % 3, Gaussian(0.2)(X)
    given = DeepIOKR((2,), encoder_kernel="precomputed").fit(gram, Y, weights)
    named = DeepIOKR((2,), encoder_kernel=Gaussian(0.2)).fit(X, Y, weights)
    assert_allclose(given.predict_embedding(gram), named.predict_embedding(X), atol=1e-6)
    assert len(given.candidates_) == 20


@pytest.mark.parametrize("landmarks", [None, 20])
def test_both_networks_take_a_table_of_mixed_columns(landmarks):
    local = np.random.default_rng(0)
    table = pd.DataFrame({"area": local.normal(size=60), "town": local.choice(["Pau", "Nice"], 60)})
    options = {"landmarks": landmarks, "random_state": 0}
    model = KernelAutoencoder(3, feature_kernel="table", **options).fit(table)
    rebuilt = model.inverse_transform(model.transform(table))
    assert list(rebuilt["town"]) == list(table["town"])
    assert np.corrcoef(rebuilt["area"], table["area"])[0, 1] > 0.95

    y = table["area"] + 3.0 * (table["town"] == "Pau")
    deep = DeepIOKR((1,), encoder_kernel="table", **options).fit(table, y)
    assert np.corrcoef(deep.predict_embedding(table)[:, 0], y)[0, 1] > 0.95
