import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import paddle.v2 as paddle
from cases import sample
from paddle.v2 import activation, layer, networks, pooling
from v2_checks import (
    LINEAR,
    check,
    check_input_gradients,
    close,
    dense,
    random_parameters,
    softmax,
    train,
)

IMAGES = sample(2, 4, 5, 6)
ROWS = IMAGES.reshape(2, -1)


def picture():
    return dense("image", 120, height=5, width=6)


def flat(images):
    return images.reshape(len(images), -1)


def windows(images, height, width, stride=(1, 1), padding=(0, 0), after=(0, 0), filler=0.0):
    margins = [(0, 0), (0, 0), *((p, p + more) for p, more in zip(padding, after))]
    padded = np.pad(images, margins, constant_values=filler)
    return sliding_window_view(padded, (height, width), (2, 3))[:, :, :: stride[0], :: stride[1]]


def convolved(images, weight, bias, height, width, **placing):
    filters = weight.reshape(-1, images.shape[1], height, width)
    sums = np.einsum("nchwij,fcij->nfhw", windows(images, height, width, **placing), filters)
    return sums + np.reshape(bias, (-1, 1, 1))


def relu(x):
    return np.maximum(x, 0)


def pooled(images):
    return windows(images, 2, 2).max((4, 5))


def test_pairs_of_a_convolution_are_x_then_y():
    output = layer.img_conv(picture(), (3, 2), 3, num_channels=4, stride=(2, 1), padding=(1, 0))
    placing = {"stride": (1, 2), "padding": (0, 1)}
    check(output, [ROWS], lambda w, b: flat(relu(convolved(IMAGES, w, b, 2, 3, **placing))))


def test_a_transposed_convolution_with_a_bias_for_each_value():
    def formula(w, b):
        tiles = np.einsum("nchw,cfij->nfhiwj", IMAGES, w.reshape(4, 3, 2, 2))
        return flat(tiles) + b.ravel()

    options = {"act": LINEAR, "stride": 2, "shared_biases": False, "trans": True}
    check(layer.img_conv(picture(), 2, 3, num_channels=4, **options), [ROWS], formula)


@pytest.mark.parametrize(
    ("kind", "reduce"),
    [
        (None, np.nanmax),
        (pooling.CudnnMax(), np.nanmax),
        (pooling.Avg(), np.nanmean),
        (pooling.CudnnAvg(), np.nanmean),
        (pooling.CudnnAvgInclPad(), lambda cut, axes: np.nansum(cut, axes) / 9),
    ],
)
def test_pooling_rounds_up_and_cuts_windows_to_the_image(kind, reduce):
    output = layer.img_pool(picture(), 3, num_channels=4, pool_type=kind, stride=2, padding=1)
    cut = windows(IMAGES, 3, 3, (2, 2), (1, 1), after=(0, 1), filler=np.nan)
    check(output, [ROWS], lambda: flat(reduce(cut, (4, 5))))


def test_batch_norm_keeps_moving_statistics_that_start_at_zero():
    output = layer.batch_norm(picture(), LINEAR, "norm", num_channels=4)
    cost = layer.sum_cost(output)
    parameters = paddle.parameters.create(cost)
    train(cost, parameters, [list(zip(ROWS))], paddle.optimizer.Momentum(learning_rate=0))
    mean, variance = (0.1 * f(IMAGES, (0, 2, 3), keepdims=True) for f in (np.mean, np.var))
    close(parameters["_norm.w1"], mean.ravel())
    close(parameters["_norm.w2"], variance.ravel())
    standard = (IMAGES - mean) / np.sqrt(variance + 1e-5)
    close(paddle.infer(output, parameters, list(zip(ROWS))), flat(standard))


def test_norms_across_channels():
    squares = np.pad(IMAGES**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    nearby = sliding_window_view(squares, 3, 1).sum(-1)
    local = layer.img_cmrnorm(picture(), 3, scale=0.6, power=0.5, num_channels=4)
    check(local, [ROWS], lambda: flat(IMAGES / np.sqrt(1 + 0.2 * nearby)))
    unit = IMAGES / np.linalg.norm(IMAGES, axis=1, keepdims=True)
    same = layer.img_pool(picture(), 1, num_channels=4)
    check(layer.cross_channel_norm(same), [ROWS], lambda w: flat(unit * w[:, :, None]))


def test_maxout_and_pad():
    output = layer.pad(layer.maxout(picture(), 2, 4), [1, 0], [0, 2], [3, 1])
    peaks = IMAGES.reshape(2, 2, 2, 5, 6).max(2)
    check(output, [ROWS], lambda: flat(np.pad(peaks, [(0, 0), (1, 0), (0, 2), (3, 1)])))


def test_block_expand_fills_the_last_blocks_with_zeros():
    blocks = windows(IMAGES, 2, 3, (2, 3), after=(1, 0)).transpose(0, 2, 3, 1, 4, 5)
    output = layer.block_expand(picture(), 3, 2, 3, 2, num_channels=4)
    check(output, [ROWS], lambda: blocks.reshape(-1, 24))


def test_networks_of_a_convolution_and_a_pooling():
    simple = networks.simple_img_conv_pool(picture(), 3, 2, 2, num_channel=4)
    check(simple, [ROWS], lambda w, b: flat(pooled(relu(convolved(IMAGES, w, b, 3, 3)))))
    group = networks.img_conv_group(picture(), [3, 2], 2, 4, conv_act=activation.Tanh())

    def twice(*weights):
        images = IMAGES
        for w, b in (weights[:2], weights[2:]):
            images = np.tanh(convolved(images, w, b, 3, 3, padding=(1, 1)))
        return flat(pooled(images))

    check(group, [ROWS], twice)


def test_a_convolution_with_batch_norm_and_pooling():
    output = networks.img_conv_bn_pool(picture(), 3, 2, 2, "n", num_channel=4)
    parameters, (w, b, scale, mean, _, shift) = random_parameters(output)
    parameters["_n_bn.w2"] = [4, 4]
    scale, mean, shift = (each.reshape(2, 1, 1) for each in (scale, mean, shift))
    normal = (convolved(IMAGES, w, b, 3, 3) - mean) / 2 * scale + shift
    close(paddle.infer(output, parameters, list(zip(ROWS))), flat(pooled(relu(normal))))


def test_separable_convolution():
    def formula(depthwise, first_bias, pointwise, second_bias):
        apart = np.einsum("nchwij,cij->nchw", windows(IMAGES, 3, 3), depthwise.reshape(4, 3, 3))
        return flat(relu(convolved(apart + first_bias[:, :, None], pointwise, second_bias, 1, 1)))

    check(networks.img_separable_conv(picture(), 4, 2, 3), [ROWS], formula)


@pytest.mark.parametrize(
    ("network", "count"), [(networks.small_vgg, 10), (networks.vgg_16_network, 13)]
)
def test_vgg_networks_give_probabilities(network, count):
    output = network(dense("image", 3 * 32 * 32), 3, 7)
    parameters = paddle.parameters.create(output)
    assert sum(name.startswith("___conv") and name.endswith("w0") for name in parameters) == count
    for name in parameters:
        if name.endswith(".w2"):
            parameters[name] = np.ones(parameters.get_shape(name))
    close(paddle.infer(output, parameters, [(sample(3072),)]).sum(1), [1])


def detector():
    """One square prior in each quarter of the image, with offsets and scores that are fed."""
    offsets = layer.img_pool(dense("offsets", 16), 1, num_channels=4)
    scores = layer.img_pool(dense("scores", 8), 1, num_channels=2)
    image = layer.img_pool(dense("image", 64), 1, num_channels=1)
    return offsets, scores, layer.priorbox(offsets, image, [], [0.1, 0.1, 0.2, 0.2], [4])


QUARTERS = np.array([[0, 0, 1, 1], [1, 0, 2, 1], [0, 1, 1, 2], [1, 1, 2, 2]]) / 2
CONFIDENCE = np.array([[0, 0, 0, 0], [2, -9, -1, -9]], "float32")
FED = np.zeros(16), CONFIDENCE.ravel(), np.zeros(64)


def test_detections_are_the_priors_when_offsets_are_zero():
    found = layer.detection_output(*detector(), num_classes=2)
    chances = softmax(CONFIDENCE, 0)[1]
    expected = [[0, 1, chances[cell], *QUARTERS[cell]] for cell in (0, 2)]
    close(paddle.infer(found, paddle.parameters.create(found), [FED]), expected)


def test_multibox_loss_mines_the_hardest_background():
    cost = layer.multibox_loss(*detector(), dense("truth", 6, 1), 2, neg_pos_ratio=1)
    chances = softmax(CONFIDENCE, 0)
    shifted = [1, *(QUARTERS[0] + [0.025, 0, 0.025, 0]), 0]
    expected = 0.5**2 / 2 - np.log(chances[1, 0]) - np.log(chances[0, 2])
    close(paddle.infer(cost, paddle.parameters.create(cost), [(*FED, [shifted])]), [[expected]])
    samples, parameters = [(*FED, [shifted])], paddle.parameters.create(cost)
    check_input_gradients(cost, parameters, samples, no_grad=["truth", "image"])


def test_detection_map_counts_a_missed_object():
    offsets, scores, priors = detector()
    found, truth = layer.detection_output(offsets, scores, priors, 2), dense("truth", 6, 1)
    paddle.evaluator.detection_map(found, truth, ap_type="Integral", name="map")
    cost = layer.multibox_loss(offsets, scores, priors, truth, 2)
    parameters, optimizer = paddle.parameters.create(cost), paddle.optimizer.Momentum()
    objects = [[1, *QUARTERS[cell], 0] for cell in (0, 3)]
    trainer = paddle.trainer.SGD(cost, parameters, optimizer, extra_layers=found)
    assert trainer.test(lambda: [[(*FED, objects)]]).metrics == {"map": pytest.approx(50)}


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 1, 0), (2, 3, 0)]
)
def test_max_pooling_gives_the_whole_gradient_to_every_equal_maximum(size, stride, padding):
    images = np.random.default_rng(0).integers(-1, 1, (2, 5, 8)).astype("float32")
    shifted = layer.addto(dense("x", 80, height=5, width=8), bias_attr=True, name="shifted")
    output = layer.img_pool(shifted, size, stride=stride, padding=padding)
    cost = layer.sum_cost(paddle.op.exp(output))
    wanted = np.zeros_like(images)
    for channel, row, column in np.ndindex(2, output.height, output.width):
        top, left = row * stride - padding, column * stride - padding
        place = np.s_[channel, max(top, 0) : top + size, max(left, 0) : left + size]
        wanted[place] += (images[place] == images[place].max()) * np.exp(images[place].max())
    parameters = paddle.parameters.create(cost)
    train(cost, parameters, [[(images.ravel(),)]])
    close(parameters.get_grad("_shifted.wbias"), wanted.ravel())


@pytest.mark.parametrize(
    ("make", "values", "wanted"),
    [
        (lambda x: layer.maxout(x, 2, 4), [1, 1, 0, 2], [1, 0, 0, 1]),
        (lambda x: layer.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    ],
)
def test_the_gradients_of_other_ties(make, values, wanted):
    cost = layer.sum_cost(make(layer.addto(dense("x", 4), bias_attr=True, name="shifted")))
    parameters = paddle.parameters.create(cost)
    train(cost, parameters, [[(values,)]])
    close(parameters.get_grad("_shifted.wbias"), wanted)


@pytest.mark.parametrize(("size", "margins"), [(2, (0, 1)), (4, (1, 2))])
def test_an_even_response_norm_reaches_further_ahead(size, margins):
    nearby = sliding_window_view(np.pad(IMAGES**2, [(0, 0), margins, (0, 0), (0, 0)]), size, 1)
    output = layer.img_cmrnorm(picture(), size, scale=0.6, power=0.5, num_channels=4)
    check(output, [ROWS], lambda: flat(IMAGES / np.sqrt(1 + 0.6 * nearby.mean(-1))))


def test_addto_takes_the_size_of_its_last_image():
    wide, tall = dense("wide", 16, height=2, width=8), dense("tall", 16, height=8, width=2)
    total = layer.addto([dense("first", 16), tall, wide, dense("last", 16)])
    assert (total.num_filters, total.height, total.width) == (1, 2, 8)


def test_repeat_makes_no_channels():
    output = layer.batch_norm(layer.repeat(dense("x", 4), 2), name="norm")
    assert paddle.parameters.create(output).get_shape("_norm.w0") == (1, 8)
