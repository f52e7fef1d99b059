import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from paddle.fluid.core import EnforceNotMet
from running import run, start, stored


def images(channels=4, size=6):
    return fluid.data("x", [None, channels, size, size])


@pytest.mark.parametrize(
    ("layer", "arguments", "error", "words"),
    [
        (layers.conv2d, (2, 9), EnforceNotMet, "a window of 9 does not fit a size of 6"),
        (layers.conv2d, (2, 3, 0), EnforceNotMet, "strides must be 2 positive"),
        (layers.conv2d, (2, [3, 3, 3]), ValueError, "filter_size"),
        (layers.conv2d, (2, 3, 1, "FULL"), ValueError, "'SAME' or 'VALID'"),
        (layers.conv2d, (2, 3, 1, [[0, 0], [1, 0], [0, 0], [0, 0]]), ValueError, "cannot be pad"),
        (layers.conv2d, (3, 3, 1, 0, 1, 3), ValueError, "4 channels make no 3 equal groups"),
        (layers.conv2d, (3, 3, 1, 0, 1, 2), EnforceNotMet, "3 filters do not divide"),
        (layers.conv3d, (2, 3), ValueError, "must be NCDHW"),
        (layers.conv2d_transpose, (2,), ValueError, "give filter_size"),
        (layers.conv2d_transpose, (2, 20, 2, 0, 2), EnforceNotMet, "from 12 to 13"),
        (layers.pool2d, (), ValueError, "needs pool_size"),
        (layers.pool2d, (2, "sum"), ValueError, "'max' or 'avg'"),
        (layers.pool3d, (2,), EnforceNotMet, "must have 5 axes"),
        (layers.adaptive_pool2d, (2, "avg", True), ValueError, "no index"),
        (layers.group_norm, (5,), EnforceNotMet, "4 channels make no 5 groups"),
        (layers.lrn, (4,), EnforceNotMet, "odd"),
        (layers.maxout, (3,), EnforceNotMet, "4 channels do not divide by 3"),
        (layers.pixel_shuffle, (3,), EnforceNotMet, "do not divide by 9"),
        (layers.image_resize, (), ValueError, "out_shape or scale"),
        (layers.image_resize, (None, "2"), TypeError, "scale"),
    ],
)
def test_what_cannot_fit_is_refused_when_it_is_built(layer, arguments, error, words):
    with pytest.raises(error, match=words):
        layer(images(), *arguments)


def test_sizes_may_be_unknown_until_the_run():
    out = layers.pool2d(layers.conv2d(images(size=None), 2, 3, 2, "SAME"), 2, "max", 2)
    assert out.shape == (-1, 2, -1, -1)
    start()
    assert run(out, x=sample(1, 4, 7, 12)).shape == (1, 2, 2, 3)


def test_an_empty_batch_gives_an_empty_result_and_leaves_the_statistics():
    x = layers.pool2d(layers.batch_norm(layers.conv2d(images(), 2, 3), "relu"), 2, "avg", 2)
    out = layers.resize_bilinear(layers.conv2d_transpose(x, 3, filter_size=2), scale=2)
    start()
    assert run(out, x=sample(0, 4, 6, 6)).shape == (0, 3, 6, 6)
    assert (stored("batch_norm_0.w_2") == 1).all()


def test_the_momentum_may_be_a_variable():
    momentum = layers.fill_constant([1], "float32", 0.25)
    out = layers.batch_norm(images(), momentum=momentum, moving_mean_name="mean")
    start()
    x = sample(3, 4, 6, 6)
    run(out, x=x)
    np.testing.assert_allclose(stored("mean"), 0.75 * x.mean((0, 2, 3)), atol=1e-6)


def test_batch_norm_in_place_trains():
    x = layers.conv2d(images(), 2, 3)
    assert layers.batch_norm(x, in_place=True) is x
    loss = layers.mean(layers.square(x))
    fluid.optimizer.SGD(0.1).minimize(loss)
    start()
    losses = [run(loss, x=sample(3, 4, 6, 6)).item() for _ in range(2)]
    assert losses == pytest.approx([1, 0.81], abs=1e-3)


def test_filters_start_with_a_variance_of_two_over_the_window_and_all_channels():
    fluid.default_startup_program().random_seed = 1
    layers.conv2d(images(channels=32), 64, 3, groups=2)
    start()
    assert stored("conv2d_0.w_0").var() == pytest.approx(2 / (32 * 9), rel=0.1)
