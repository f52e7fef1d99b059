import numpy as np
import pytest

from paddle import fluid
from paddle.fluid import layers

POOLS = {
    "psroi_pool": lambda x, rois: layers.psroi_pool(x, rois, 2, 1.0, 2, 2),
    "prroi_pool": lambda x, rois: layers.prroi_pool(x, rois, 1.0, 2, 2),
    "deformable_roi_pooling": lambda x, rois: layers.deformable_roi_pooling(
        x,
        rois,
        layers.reshape(layers.concat([rois, rois], 1), [-1, 2, 2, 2]),
        pooled_height=2,
        pooled_width=2,
    ),
    "roi_perspective_transform": lambda x, rois: layers.roi_perspective_transform(x, rois, 2, 2)[0],
}


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("name", POOLS)
def test_no_regions_and_regions_without_area_give_finite_gradients(name, count):
    size = 8 if name == "roi_perspective_transform" else 4
    x, rois = fluid.data("x", [1, 8, 3, 3]), fluid.data("rois", [None, size], lod_level=1)
    x.stop_gradient = False
    out = POOLS[name](x, rois)
    (grad,) = fluid.gradients(layers.reduce_sum(out), x)
    boxes = fluid.create_lod_tensor(np.ones((count, size), "float32"), [[count]], fluid.CPUPlace())
    feed = {"x": np.ones(x.shape, "float32"), "rois": boxes}
    out, grad = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=[out, grad])
    assert out.shape[0] == count and out.shape[2:] == (2, 2)
    # The pooling is linear, so at an image of ones the two sums are equal.
    assert np.isfinite(grad).all() and grad.sum() == pytest.approx(out.sum())
