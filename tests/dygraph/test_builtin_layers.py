import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from dygraph.builtin_layers import IMAGES, ROWS, USES, first, summary, values_for
from paddle.fluid import dygraph as nn
from paddle.fluid.dygraph import to_variable

# What `summary` gives on Fluid 1.8.5, whose gradient for TreeConv's nodes is not the derivative.
SUMMARIES = {
    "Linear": (
        "weight=linear_0.w_0[5,3] bias=linear_0.b_0[3] -> [2,4,5,3]",
        [2.325, 0.6827, -12.8258, 3.1008, 0.8935],
    ),
    "Linear without bias": ("weight=w[6,2] -> [3,2]", [-0.0431, 0.8629, 0.6351, 1.6942]),
    "Conv2D": (
        "weight=conv2d_0.w_0[2,2,3,2] bias=conv2d_0.b_0[2] -> [2,2,3,3]",
        [0.5074, -0.1865, 2.7383, 0.2118, -2.1124],
    ),
    "Conv2D depthwise": (
        "weight=conv2d_0.w_0[8,1,2,2] bias=conv2d_0.b_0[8] -> [2,8,3,3]",
        [0.2705, 2.3661, 1.5035, -1.2392, 0.5987],
    ),
    "Conv3D": (
        "weight=conv3d_0.w_0[3,2,2,2,2] bias=conv3d_0.b_0[3] -> [2,3,4,3,2]",
        [-2.1622, -1.0965, -7.5482, 3.1604, 0.0097],
    ),
    "Conv2DTranspose": (
        "weight=conv2d_transpose_0.w_0[4,1,3,3] bias=conv2d_transpose_0.b_0[2] -> [2,2,10,10]",
        [-1.9599, 1.9826, -6.361, -0.744, 2.6457],
    ),
    "Conv3DTranspose": (
        "weight=conv3d_transpose_0.w_0[2,3,2,2,2] bias=conv3d_transpose_0.b_0[3] -> [2,3,4,6,4]",
        [-7.8426, -5.7577, 3.4166, 0.0, 1.6706],
    ),
    "Conv3DTranspose with bias": (
        "weight=conv3d_transpose_0.w_0[2,3,2,2,2] bias=conv3d_transpose_0.b_0[3] -> [2,3,4,5,4]",
        [23.4494, 9.1659, -3.6441, 8.8856, 1.6706],
    ),
    "Pool2D": (" -> [2,4,3,3]", [1.7257, 1.0549, 0]),
    "Pool2D global": (" -> [2,4,1,1]", [-3.2466, 0.5319, 0]),
    "Pool2D ceil": (" -> [2,4,3,3]", [1.0235, 4.1657, 0]),
    "BatchNorm": (
        "weight=batch_norm_0.w_0[4] bias=batch_norm_0.b_0[4] _mean=batch_norm_0.w_1[4] "
        "_variance=batch_norm_0.w_2[4] -> [2,4,5,5]",
        [0.2279, -11.7596, -1.0228, -0.2971, 0.0, 0.0, 1.8041],
    ),
    "BatchNorm NHWC": (
        "weight=batch_norm_0.w_0[5] bias=batch_norm_0.b_0[5] _mean=m[5] "
        "_variance=batch_norm_0.w_1[5] -> [2,4,5,5]",
        [-8.5354, 0.2461, -3.3584, 5.3798, 0.0, 0.0, -0.78],
    ),
    "BatchNorm global": (
        "weight=batch_norm_0.w_0[4] bias=batch_norm_0.b_0[4] _mean=batch_norm_0.w_1[4] "
        "_variance=batch_norm_0.w_2[4] -> [2,4,5,5]",
        [2.1215, -6.1257, 1.5024, -2.3721, 0.0, 0.0, 2.0711],
    ),
    "InstanceNorm": (
        "scale=instance_norm_0.w_0[4] bias=instance_norm_0.b_0[4] -> [2,4,5,5]",
        [5.273, -7.6921, 0.7824, -2.3721, 0.8964],
    ),
    "LayerNorm": (
        "weight=layer_norm_0.w_0[25] bias=layer_norm_0.b_0[25] -> [2,4,5,5]",
        [-11.3529, 3.14, 2.5379, -0.4805, -0.293],
    ),
    "LayerNorm without scale": (
        "bias=layer_norm_0.b_0[6] -> [3,6]",
        [3.3955, -1.9463, -1.5134, 0.0746],
    ),
    "GroupNorm": (" -> [2,4,5,5]", [0.7806, -2.1451, 0]),
    "GroupNorm with attrs": (
        "weight=group_norm_0.w_0[4] bias=group_norm_0.b_0[4] -> [2,4,5,5]",
        [4.1109, -5.2962, 0.949, -1.6948, 0.8964],
    ),
    "SpectralNorm": (
        "weight_u=spectral_norm_0.w_0[4] weight_v=spectral_norm_0.w_1[50] -> [2,4,5,5]",
        [-0.0092, -0.2449, 0.0, 0.0, -1.7996],
    ),
    "Dropout": (" -> [3,6]", [2.7287, 0.2854, 0]),
    "Embedding": ("weight=embedding_0.w_0[5,3] -> [3,1,3]", [0.6904, 0.0, 0.4672, 0.9447]),
    "GRUUnit": (
        "weight=gru_unit_0.w_0[2,6] bias=gru_unit_0.b_0[1,6] -> [3,2]",
        [-0.085, -0.1354, 0.1735, 0.1214, -1.7471],
    ),
    "PRelu": ("weight=prelu_0.w_0[1,4,1,1] -> [2,4,5,5]", [-2.5105, -5.8197, -2.1989, -0.6093]),
    "PRelu element": (
        "weight=prelu_0.w_0[1,4,5,5] -> [2,4,5,5]",
        [-2.8914, -6.9283, -0.3366, 0.1614],
    ),
    "Bilinear": (
        "weight=bilinear_tensor_product_0.w_0[4,6,2] bias=bilinear_tensor_product_0.b_0[1,4] -> "
        "[3,4]",
        [-0.2351, -0.144, -2.1684, 0.4653, -0.8485],
    ),
    "NCE": (
        "weight=nce_0.w_3[5,6] bias=nce_0.b_0[5,1] -> [3,1]",
        [0.0491, -0.0795, -0.0195, -0.0097, -1.2884],
    ),
    "TreeConv": ("weight=tree_conv_0.w_0[3,3,2,2] -> [2,5,2,2]", [1.9948, None, 1.7442, -0.1281]),
    "MSELoss": (" -> [1]", [-0.3422, -0.0639, 0]),
    "L1Loss": (" -> [3,6]", [-0.6051, 0.7457, 0]),
    "BCELoss": (" -> [1]", [-7.8054, -3.651, 0]),
    "NLLLoss": (" -> [1]", [0.0846, 0.3501, 0]),
    "NLLLoss of 3 axes": (" -> [3,1]", [0.4699, 0.3977, 0]),
}


@pytest.mark.parametrize("name", USES)
def test_names_results_and_gradients_are_the_originals(name, device):
    (listed, sums), (wanted_list, wanted_sums) = summary(name), SUMMARIES[name]
    assert listed == wanted_list
    for got, wanted in zip(sums, wanted_sums, strict=True):
        assert wanted is None or got == pytest.approx(wanted, rel=5e-4, abs=3e-4)


@pytest.mark.parametrize("name", USES)
def test_a_program_gives_the_same(name, device):
    make, *arrays = USES[name]
    with nn.guard(fluid.CPUPlace()):
        layer = make()
        layer.set_dict(values_for(layer))
        wanted = first(layer(*map(to_variable, arrays))).numpy()
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    layer, executor = make(), fluid.Executor(fluid.CPUPlace())
    out = first(layer(*(fluid.data(key, [None, *x.shape[1:]], x.dtype) for key, x in feed.items())))
    executor.run(fluid.default_startup_program())
    layer.set_dict(values_for(layer))
    np.testing.assert_allclose(executor.run(feed=feed, fetch_list=[out])[0], wanted, atol=1e-5)


def test_first_values(eager):
    filters = nn.Conv2D(50, 40, 2, groups=2).weight.numpy()
    assert filters.std() == pytest.approx((2 / 200) ** 0.5, rel=0.1)
    for layer in nn.Linear(100, 50), nn.Embedding([100, 50]):
        assert abs(layer.weight.numpy()).max() == pytest.approx((6 / 150) ** 0.5, rel=0.01)
    assert [each.numpy().tolist() for each in nn.BatchNorm(1).parameters()] == [[1], [0], [0], [1]]
    assert nn.PRelu("all").weight.numpy().tolist() == [1]


def test_a_layers_own_flag_governs_batch_norm_and_dropout(eager):
    norm, dropout, x = nn.BatchNorm(6, is_test=True), nn.Dropout(0.25), to_variable(ROWS)
    with nn.no_grad():
        norm(x)
        assert set(dropout(to_variable(np.ones([400], "float32"))).numpy()) == {0, 1}
    norm.eval()
    dropout.eval()
    wanted = (ROWS - 0.1 * ROWS.mean(0)) / np.sqrt(0.9 + 0.1 * ROWS.var(0) + 1e-5)
    np.testing.assert_allclose(norm(x).numpy(), wanted, atol=1e-5)
    np.testing.assert_allclose(dropout(x).numpy(), 0.75 * ROWS, atol=1e-6)


def test_losses_take_weights(eager):
    x, weight = to_variable(np.float32([[0.5, 0.25]])), to_variable(np.float32([2, 3]))
    loss = nn.BCELoss(weight, "none")(x, to_variable(np.float32([[1, 0]])))
    np.testing.assert_allclose(loss.numpy(), -np.log([[0.5, 0.75]]) * [2, 3], rtol=1e-5)
    assert float(nn.NLLLoss(weight, "sum")(x, to_variable(np.int64([1])))) == -0.75


def test_a_tree_convolution_has_a_bias_for_each_filter(eager):
    zeros = fluid.initializer.Constant(0)
    layer = nn.TreeConv(3, 1, 2, act=None, param_attr=zeros, bias_attr=fluid.ParamAttr())
    layer.bias.set_value(np.float32([1, 2]))
    out = layer(to_variable(sample(1, 3, 3)), to_variable(np.int32([[[1, 2], [1, 3]]])))
    assert out.numpy().tolist() == [[[[1, 2]]] * 3]


def test_sequence_layers_only_build_programs():
    x = fluid.data("x", [None, 1], lod_level=1)
    ones = fluid.initializer.Constant(1)
    outs = [nn.nn.SequenceConv("s", 1, param_attr=ones)(x), nn.nn.RowConv("r", 1, ones)(x)]
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    fed = fluid.create_lod_tensor(np.float32([[1], [2], [4]]), [[3]], fluid.CPUPlace())
    results = executor.run(feed={"x": fed}, fetch_list=outs, return_numpy=False)
    assert [np.array(each).ravel().tolist() for each in results] == [[3, 7, 6], [3, 6, 4]]
    with nn.guard(), pytest.raises(AssertionError, match="RowConv builds a program"):
        nn.nn.RowConv("r", 1)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: nn.Conv2D(3, 4, 3, groups=2), "3 channels make no 2 equal groups"),
        (lambda: nn.Pool2D(), "needs a pool_size"),
        (lambda: nn.MSELoss("most"), "reduction is 'mean', 'sum' or 'none'"),
        (lambda: nn.GRUUnit(6, activation="elu"), "'elu' is none of"),
        (lambda: nn.LayerNorm(4)(to_variable(IMAGES)), r"does not end in \[4\]"),
    ],
)
def test_a_bad_argument_is_named(use, message, eager):
    with pytest.raises(ValueError, match=message):
        use()
