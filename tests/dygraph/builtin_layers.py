"""A use of each built-in layer, and its summary. This also runs on Fluid 1.8.5."""

import numpy as np

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import dygraph as nn

ROWS, IMAGES, VOLUMES = sample(3, 6), sample(2, 4, 5, 5), sample(2, 2, 3, 4, 3)
IDS, CHANCES = np.array([[4], [0], [2]]), sample(3, 6, low=0.1, high=0.9)
TREES = np.int32([[[1, 2], [1, 3], [1, 4], [3, 5]], [[1, 2], [2, 3], [2, 4], [4, 5]]])
ATTR = fluid.ParamAttr

USES = {
    "Linear": (lambda: nn.Linear(5, 3, act="tanh"), IMAGES),
    "Linear without bias": (lambda: nn.Linear(6, 2, ATTR(name="w"), False), ROWS),
    "Conv2D": (lambda: nn.Conv2D(4, 2, (3, 2), 2, 1, groups=2, act="relu"), IMAGES),
    "Conv2D depthwise": (lambda: nn.Conv2D(4, 8, 2, 1, 0, 2, 4, use_cudnn=False), IMAGES),
    "Conv3D": (lambda: nn.Conv3D(2, 3, 2, padding=[1, 0, 0]), VOLUMES),
    "Conv2DTranspose": (lambda: nn.Conv2DTranspose(4, 2, 3, 10, 1, 2, groups=2), IMAGES),
    "Conv3DTranspose": (lambda: nn.Conv3DTranspose(2, 3, 2, 1, 2), VOLUMES),
    "Conv3DTranspose with bias": (lambda: nn.Conv3DTranspose(2, 3, 2, bias_attr=ATTR()), VOLUMES),
    "Pool2D": (lambda: nn.Pool2D(2, "avg", 2, 1, exclusive=False), IMAGES),
    "Pool2D global": (lambda: nn.Pool2D(global_pooling=True), IMAGES),
    "Pool2D ceil": (lambda: nn.Pool2D(2, pool_stride=2, ceil_mode=True), IMAGES),
    "BatchNorm": (lambda: nn.BatchNorm(4, "relu", momentum=0.7), IMAGES),
    "BatchNorm NHWC": (lambda: nn.BatchNorm(5, data_layout="NHWC", moving_mean_name="m"), IMAGES),
    "BatchNorm global": (lambda: nn.BatchNorm(4, param_attr=ATTR(), use_global_stats=True), IMAGES),
    "InstanceNorm": (lambda: nn.InstanceNorm(4, 1e-3), IMAGES),
    "LayerNorm": (lambda: nn.LayerNorm([5, 5], act="tanh"), IMAGES),
    "LayerNorm without scale": (lambda: nn.LayerNorm(6, scale=False), ROWS),
    "GroupNorm": (lambda: nn.GroupNorm(4, 2), IMAGES),
    "GroupNorm with attrs": (lambda: nn.GroupNorm(4, 2, 0.1, ATTR(), ATTR(), "tanh"), IMAGES),
    "SpectralNorm": (lambda: nn.SpectralNorm(IMAGES.shape, 1, 2), IMAGES),
    "Dropout": (lambda: nn.Dropout(0.0), ROWS),
    "Embedding": (lambda: nn.Embedding([5, 3], padding_idx=-1), IDS),
    "GRUUnit": (lambda: nn.GRUUnit(6, activation="relu"), ROWS, sample(3, 2)),
    "PRelu": (lambda: nn.PRelu("channel", 4), IMAGES),
    "PRelu element": (lambda: nn.PRelu("element", input_shape=IMAGES.shape), IMAGES),
    "Bilinear": (lambda: nn.BilinearTensorProduct(6, 2, 4, "out", "tanh"), ROWS, sample(3, 2)),
    "NCE": (lambda: nn.NCE(5, 6, None, None, ATTR(), 2, "custom_dist", [0, 1, 0, 0, 0]), ROWS, IDS),
    "TreeConv": (lambda: nn.TreeConv(3, 2, 2, 3), sample(2, 5, 3), TREES),
    "MSELoss": (lambda: nn.MSELoss(), ROWS, CHANCES),
    "L1Loss": (lambda: nn.L1Loss("none"), ROWS, CHANCES),
    "BCELoss": (lambda: nn.BCELoss(reduction="sum"), CHANCES, CHANCES[::-1].round()),
    "NLLLoss": (lambda: nn.NLLLoss(ignore_index=0), ROWS, IDS[:, 0]),
    "NLLLoss of 3 axes": (lambda: nn.NLLLoss(reduction="none"), sample(3, 5, 1), IDS),
}


def values_for(layer):
    """Fixed numbers for its parameters. A variance is positive."""
    return {
        key: sample(*each.shape, low=0.5 if key == "_variance" else -1, seed=index)
        for index, (key, each) in enumerate(layer.state_dict().items())
    }


def checksum(array):
    return 0.0 if array is None else round(float((array * sample(*array.shape, seed=9)).sum()), 4)


def first(results):
    return results[0] if isinstance(results, tuple) else results


def summary(name):
    """The parameters, and checksums of the result, the gradients and the parameters afterwards."""
    make, *arrays = USES[name]
    with nn.guard(fluid.CPUPlace()):
        layer, inputs = make(), [nn.to_variable(each.copy()) for each in arrays]
        layer.set_dict(values_for(layer))
        inputs[0].stop_gradient = arrays[0].dtype.kind != "f"
        out, state = first(layer(*inputs)), layer.state_dict()
        fluid.layers.reduce_sum(out * nn.to_variable(sample(*out.shape, seed=8))).backward()
        listed = " ".join(f"{key}={each.name}{each.shape}" for key, each in state.items())
        sums = [checksum(each.gradient()) for each in (inputs[0], *state.values())]
        after = round(sum(checksum(each.numpy()) for each in state.values()), 4)
        return f"{listed} -> {out.shape}".replace(", ", ","), [checksum(out.numpy()), *sums, after]
