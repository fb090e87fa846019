"""What both kernel networks promise about their arguments and their state."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from kernelthesis import DeepIOKR, KernelAutoencoder
from kernelthesis.kernels import Gaussian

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
