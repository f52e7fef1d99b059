import math

import pytest
import torch

from kernel_oracle import Draw
from refluid.backends.cpu import image_pooling, resizing
from refluid.core.primitive import REGISTRY
from refluid.core.values import Ragged
from refluid.ops.vision.resampling import resample


@pytest.fixture(autouse=True, params=[1, 3])
def _threads(request, monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    monkeypatch.setattr("refluid.backends.cpu.jit.launch._WORK_PER_THREAD", 1)
    yield
    torch.set_num_threads(before)


def pair(draw, *options):
    return draw.choice(*options), draw.choice(*options)


def images(draw, layout="NCHW"):
    x = draw.tensor(draw.choice(1, 3), *pair(draw, 5, 6, 13), draw.choice(4, 16, 37))
    return x if layout == "NHWC" else x.movedim(-1, 1)


@pytest.mark.parametrize("seed", range(80))
def test_pooling_matches_its_reference(seed):
    draw, pool = Draw(seed), REGISTRY["pool2d"]
    attrs = pool.defaults | {
        "pooling_type": draw.choice("max", "avg"),
        "ksize": pair(draw, 1, 2, 3, 5),
        "strides": pair(draw, 1, 2, 3),
        "paddings": draw.choice((0, 0), (1, 1), (0, 1, 2, 0), (3, 1)),
        "padding_algorithm": draw.choice("EXPLICIT", "EXPLICIT", "SAME"),
        "data_format": draw.choice("NCHW", "NHWC"),
        "global_pooling": draw.choice(False, False, False, True),
        "adaptive": draw.choice(False, False, False, True),
        "ceil_mode": draw.flag(),
        "exclusive": draw.flag(),
    }
    x = images(draw, attrs["data_format"])
    x[0, 0, 0, 0], x[0, 2, 3, 3], x[0, 3, 1, 2] = -math.inf, math.nan, math.inf
    expected = pool.reference(x, **attrs)
    torch.testing.assert_close(image_pooling._pool(x, **attrs), expected, equal_nan=True)


@pytest.mark.parametrize("seed", range(80))
def test_resizing_matches_its_reference(seed):
    draw = Draw(seed)
    method, sizes = draw.choice("nearest", "bilinear"), pair(draw, 1, 3, 6, 10, 25, 26, 39)
    op, given = REGISTRY[f"{method}_interp"], draw.choice(None, torch.tensor(sizes).int())
    attrs = op.defaults | dict(zip(("out_h", "out_w"), sizes), interp_method=method)
    shared = {"align_corners": draw.flag(), "align_mode": draw.choice(0, 1)}
    attrs |= shared | {
        "scale": draw.choice(0, 0, 2, 1.7),
        "data_layout": draw.choice("NCHW", "NHWC"),
    }
    inputs = Ragged(images(draw, attrs["data_layout"])), given, None, None
    found, expected = resizing._interp(*inputs, **attrs), op.reference(*inputs, **attrs)
    torch.testing.assert_close(found.rows, expected.rows)

    attrs = shared | {"sizes": sizes, "scale": draw.choice((), (2.0,), (0.6, 1.7))}
    attrs["method"], inputs = method.removeprefix("bi"), (images(draw), given, None, None)
    expected = resample.reference(*inputs, **attrs)
    torch.testing.assert_close(resizing._resample(*inputs, **attrs), expected)
