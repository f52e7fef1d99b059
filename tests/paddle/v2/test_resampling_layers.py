"""Layers that resize or cut images, layers on volumes, and convolutions as projections."""

import numpy as np
import pytest

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import layer, pooling
from v2_checks import LINEAR, check, close, dense, gradients_of, random_parameters

X, VOLUMES = sample(2, 2, 3, 4), sample(2, 2, 3, 4, 5)


def rows(x):
    return x.reshape(len(x), -1)


def image():
    return dense("x", 24, height=3, width=4)


def volume():
    return dense("x", 120, depth=3, height=4, width=5)


def windows(x, kernel, strides, paddings, fill=0.0):
    """[images, channels, *places, *kernel]."""
    x = np.pad(x, [(0, 0), (0, 0), *paddings], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(x, kernel, tuple(range(2, x.ndim)))
    return every[:, :, *(slice(None, None, step) for step in strides)]


def convolved(x, w):
    return np.einsum("nchwij,fcij->nfhw", windows(x, (2, 3), (1, 2), [(1, 1)] * 2), w)


def transposed(x, w):
    """With a stride of 2, and filters [channels, filters, ...]."""
    sizes = [2 * (size - 1) + k for size, k in zip(x.shape[2:], w.shape[2:])]
    out = np.zeros((len(x), w.shape[1], *sizes))
    for place in np.ndindex(x.shape[2:]):
        window = (slice(2 * at, 2 * at + k) for at, k in zip(place, w.shape[2:]))
        out[:, :, *window] += np.tensordot(x[:, :, *place], w, 1)
    return out


def test_bilinear_interp():
    down, across = (
        np.maximum(1 - abs(np.linspace(0, size - 1, count)[:, None] - np.arange(size)), 0)
        for size, count in ((3, 5), (4, 6))
    )
    check(layer.bilinear_interp(image(), 6, 5), [rows(X)], lambda: rows(down @ X @ across.T))


def test_rotate_turns_clockwise():
    check(layer.rotate(dense("x", 24), 3, 4), [rows(X)], lambda: rows(np.rot90(X, -1, (2, 3))))


@pytest.mark.parametrize(("axis", "size"), [(1, 24), (2, 8), (3, 2)])
def test_switch_order(axis, size):
    out = layer.switch_order(image(), reshape_axis=axis, act=paddle.activation.Tanh())
    check(out, [rows(X)], lambda: np.tanh(X.transpose(0, 2, 3, 1)).reshape(-1, size))


@pytest.mark.parametrize("level", [0, 1])
def test_resize(level):
    samples = rows(X)[:, None] if level else rows(X)
    out = layer.fc(layer.resize(dense("x", 24, level), 16), 2, LINEAR, bias_attr=False)
    check(out, [samples], lambda w: X.reshape(3, 16) @ w)


def test_crop_to_a_shape():
    out = layer.crop(image(), [1, 0, 2], axis=1, shape=[-1, 1, 2, 2])
    check(out, [rows(X)], lambda: rows(X[:, 1:, :2, 2:]))
    with pytest.raises(ValueError, match="does not lie in"):
        layer.crop(image(), [2], shape=[-1, 2, 2, 2])


def test_crop_to_another_layer():
    out = layer.crop([image(), dense("like", 6, height=2, width=3)], [1])
    check(out, [rows(X), sample(2, 6)], lambda: rows(X[..., 1:, 1:]), no_grad=["like"])


def test_scale_sub_region():
    wanted = X.copy()
    wanted[0, :1, 1:3, :2] *= 3
    wanted[1, :, 2:, 3:] *= 3
    out, bounds = (
        layer.scale_sub_region(image(), dense("at", 6), 3.0),
        [[1, 1, 2, 3, 1, 2], [1, 2, 3, 3, 4, 4]],
    )
    check(out, [rows(X), bounds], lambda: rows(wanted), no_grad=["at"])


def test_upsample_puts_values_where_the_maxima_were():
    pool = layer.img_pool(image(), 2, pool_type=pooling.MaxWithMask(), stride=2)
    maxima = windows(X, (2, 2), (2, 2), [(0, 1), (0, 0)], -9).max((4, 5))
    wanted = 2 * X * (maxima.repeat(2, 2).repeat(2, 3)[:, :, :3] == X)
    for size in ({"scale": 2, "pad_out_y": True}, {"upsample_size": 4, "upsample_size_y": 3}):
        check(layer.upsample([pool * 2, pool], **size), [rows(X)], lambda: rows(wanted))
    with pytest.raises(ValueError, match="MaxWithMask"):
        layer.upsample([pool, layer.img_pool(image(), 2, stride=2)], scale=2)


def test_roi_pool_takes_regions_in_any_order():
    out = layer.roi_pool(image(), dense("rois", 5), 2, 1, 0.5)
    wanted = X[1, :, :2].reshape(2, 2, 2, 2).max((1, 3)), X[0, :, 1:, 1:3].max(1)
    regions = [[1, 0, 0, 6, 2], [0, 2, 2, 4, 4]]
    check(out, [rows(X), regions], lambda: rows(np.array(wanted)), no_grad=["rois"])


@pytest.mark.parametrize(("pool", "reduce"), [(pooling.Max, np.nanmax), (pooling.Avg, np.nanmean)])
def test_spp(pool, reduce):
    x = np.random.RandomState(0).permutation(48).reshape(X.shape) / 48  # No two are nearly equal.
    quarters = reduce(windows(x, (2, 2), (2, 2), [(1, 0), (0, 0)], np.nan), (4, 5))
    out = layer.spp(image(), pool_type=pool(), pyramid_height=2)
    check(out, [rows(x)], lambda: np.hstack([reduce(x, (2, 3)), rows(quarters)]))


def test_img_conv3d():
    out = layer.img_conv3d(volume(), [3, 2, 1], 3, act=LINEAR, stride=[2, 1, 1], padding=[1, 0, 0])
    parts = windows(VOLUMES, (1, 2, 3), (1, 1, 2), [(0, 0), (0, 0), (1, 1)])

    def formula(w, b):
        out = np.einsum("ncdhwijk,fcijk->nfdhw", parts, w.reshape(3, 2, 1, 2, 3))
        return rows(out + b.reshape(3, 1, 1, 1))

    check(out, [rows(VOLUMES)], formula)


def test_a_transposed_img_conv3d_stores_its_input_channels_last():
    out = layer.img_conv3d(volume(), 2, 3, act=LINEAR, stride=2, bias_attr=False, trans=True)
    check(
        out,
        [rows(VOLUMES)],
        lambda w: rows(transposed(VOLUMES, np.moveaxis(w.reshape(3, 2, 2, 2, 2), -1, 0))),
    )


@pytest.mark.parametrize(("pool", "reduce"), [(pooling.Max, np.nanmax), (pooling.Avg, np.nanmean)])
def test_img_pool3d_and_what_it_trains(pool, reduce):
    shifted = layer.addto(volume(), bias_attr=True)
    out = layer.img_pool3d(shifted, [2, 3, 2], pool_type=pool(), stride=2)

    def formula(b):
        x = VOLUMES + b.reshape(2, 3, 4, 5)
        return rows(reduce(windows(x, (2, 3, 2), [2] * 3, [(0, 1)] * 3, np.nan), (5, 6, 7)))

    check(out, [rows(VOLUMES)], formula)


def test_batch_norm_of_volumes():
    out = layer.batch_norm(volume(), LINEAR, img3D=True, use_global_stats=False, bias_attr=False)
    parameters, (scale, *_) = random_parameters(out)
    x = VOLUMES.reshape(2, 2, -1)
    standard = (x - x.mean((0, 2))[:, None]) / np.sqrt(x.var((0, 2))[:, None] + 1e-5)
    close(paddle.infer(out, parameters, list(zip(rows(x)))), rows(standard * scale.reshape(2, 1)))


def test_convolutions_side_by_side_have_a_bias_for_each_filter():
    x = image()
    parts = [layer.conv_projection(x, (3, 2), count, stride=(2, 1), padding=1) for count in (1, 3)]

    def formula(first, second, bias):
        w = np.concatenate([first.ravel(), second.ravel()]).reshape(4, 2, 2, 3)
        return rows(convolved(X, w) + bias.reshape(4, 1, 1))

    check(layer.concat(parts, bias_attr=True), [rows(X)], formula)


def test_a_transposed_conv_projection():
    out = layer.mixed(
        input=layer.conv_projection(image(), 2, 3, stride=2, trans=True), bias_attr=True
    )
    check(out, [rows(X)], lambda w, b: rows(transposed(X, w.reshape(2, 3, 2, 2))) + b)


@pytest.mark.parametrize("trans", [False, True])
def test_conv_operator_has_filters_for_each_image(trans):
    filters = sample(2, 2, 3, 2, 3) if trans else sample(2, 3, 2, 2, 3)
    placing = {"stride": 2} if trans else {"stride": 2, "stride_y": 1, "padding": 1}
    term = layer.conv_operator(
        image(), dense("w", 36), 3, 3, filter_size_y=2, trans=trans, **placing
    )
    wanted = list(map(transposed if trans else convolved, X[:, None], filters))
    check(layer.mixed(input=term), [rows(X), rows(filters)], lambda: rows(np.array(wanted)))


def test_equal_maxima_of_a_volume_each_get_the_gradient():
    shifted = layer.addto(dense("x", 8, depth=2, height=2, width=2), name="in", bias_attr=True)
    cost = layer.sum_cost(layer.img_pool3d(shifted, 2))
    gradients = gradients_of(cost, paddle.parameters.create(cost), [([1, 0, 0, 1, 0, 0, 0, 1],)])
    assert gradients["_in.wbias"].ravel().tolist() == [1, 0, 0, 1, 0, 0, 0, 1]
