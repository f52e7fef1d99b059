"""The layers as 1.5 and 1.6 spelled them."""

import copy

import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from dygraph.builtin_layers import IDS, IMAGES, ROWS, USES, VOLUMES, first, values_for
from paddle.fluid import dygraph as nn
from paddle.fluid.dygraph import to_variable

ATTR = fluid.ParamAttr
EARLIER = {
    "Conv2D": lambda: nn.Conv2D("s", 2, (3, 2), 2, 1, groups=2, act="relu"),
    "Conv3D": lambda: nn.Conv3D(name_scope="s", num_filters=3, filter_size=2, padding=[1, 0, 0]),
    "Conv2DTranspose": lambda: nn.Conv2DTranspose("s", 2, 10, 3, 1, 2, groups=2),
    "Conv3DTranspose": lambda: nn.Conv3DTranspose("s", 3, [4, 6, 4], None, 1, 2),
    "Pool2D": lambda: nn.Pool2D("s", 2, "avg", 2, 1, exclusive=False, dtype="float32"),
    "BatchNorm": lambda: nn.BatchNorm("s", 4, "relu", momentum=0.7, fuse_with_relu=False),
    "BatchNorm global": lambda: nn.BatchNorm("s", 4, is_test=True),
    "LayerNorm": lambda: nn.LayerNorm("s", begin_norm_axis=2, act="tanh"),
    "GroupNorm with attrs": lambda: nn.GroupNorm("s", 2, 0.1, ATTR(), ATTR(), "tanh"),
    "SpectralNorm": lambda: nn.SpectralNorm("s", 1, 2),
    "GRUUnit": lambda: nn.GRUUnit("s", 6, activation="relu"),
    "PRelu": lambda: nn.PRelu("s", "channel"),
    "PRelu element": lambda: nn.PRelu("s", mode="element"),
    "Bilinear": lambda: nn.BilinearTensorProduct("s", 4, "out", "tanh"),
    "NCE": lambda: nn.NCE("s", 5, None, None, ATTR(), 2, "custom_dist", [0, 1, 0, 0, 0]),
    "TreeConv": lambda: nn.TreeConv("s", 2, 2, 3),
    "Linear": lambda: nn.FC("s", 3, num_flatten_dims=3, act="tanh"),
}


@pytest.mark.parametrize("name", EARLIER)
def test_a_layer_with_a_scope_computes_what_the_current_one_does(name, eager):
    make, *arrays = USES[name]
    current, earlier, inputs = make(), EARLIER[name](), list(map(to_variable, arrays))
    values = values_for(current)
    current.set_dict(values)
    earlier(*inputs)
    for parameter, value in zip(earlier.parameters(), values.values(), strict=True):
        assert parameter.name.startswith(f"s/{type(earlier).__name__}_0.")
        parameter.set_value(value)
    got, wanted = (first(layer(*inputs)).numpy() for layer in (earlier, current))
    np.testing.assert_allclose(got, wanted, atol=1e-6)


class Block(nn.Layer):
    def __init__(self, name_scope):
        super().__init__(name_scope)
        self.gain = self.create_parameter(attr=None, shape=[1], dtype="float32")
        self.conv = nn.Conv2D(self.full_name() + "_in", 2, 3, bias_attr=False)

    def forward(self, x):
        return self.conv(x) * self.gain


class Net(nn.Layer):
    def __init__(self, name_scope):
        super().__init__(name_scope)
        self.block = Block(self.full_name())
        self.fc = nn.FC(self.full_name(), 3, bias_attr=ATTR(name="last"))

    def forward(self, x):
        return self.fc(self.block(x))


def test_nested_names_are_the_keys_and_fill_weights_that_are_made_later(device):
    with nn.guard():
        net = Net("net")
        assert len(net.parameters()) == 1
        wanted = net(to_variable(IMAGES)).numpy()
        state = {key: each.numpy() for key, each in net.state_dict().items()}
    assert {key: each.shape for key, each in state.items()} == {
        "net/Net_0/Block_0.w_0": (1,),
        "net/Net_0/Block_0_in/Conv2D_0.w_0": (2, 4, 3, 3),
        "net/Net_0/FC_0.w_0": (18, 3),
        "last": (3,),
    }
    with nn.guard():
        net = Net("net")
        net.load_dict(state)
        np.testing.assert_array_equal(net(to_variable(IMAGES)).numpy(), wanted)
    del state["last"]
    with nn.guard(), pytest.raises(RuntimeError, match="the state has no 'last'"):
        net = Net("net")
        net.load_dict(state)
        net(to_variable(IMAGES))


def test_a_scope_alone_leaves_the_names_of_1_8(eager):
    layer = nn.Layer("net")
    layer.fc, layer.gain = nn.Linear(1, 1, bias_attr=False), layer.create_parameter([1])
    names = {key: each.name for key, each in layer.state_dict().items()}
    assert names == {"gain": "net_0.w_0", "fc.weight": "linear_0.w_0"}


def test_a_name_made_from_a_full_name_is_saved_as_a_plain_string(eager):
    layer = nn.Layer("net")
    name = layer.create_parameter([1], ATTR(name=layer.full_name() + "_w")).name
    assert (name, type(name)) == ("net_0_w", str)


def test_create_parameter_takes_the_attr_first(eager):
    layer = nn.Layer("net")
    layer.a = layer.create_parameter(None, [2], "float64")
    layer.b = layer.create_parameter(ATTR(), shape=[3], dtype="float32", is_bias=True)
    shapes = {key: each.shape for key, each in layer.state_dict().items()}
    assert shapes == {"net/Layer_0.w_0": [2], "net/Layer_0.b_0": [3]}
    assert layer.a.numpy().dtype == "float64"


def test_an_embedding_drops_the_last_axis_of_the_ids(eager):
    layer = nn.Embedding("s", [5, 3])
    np.testing.assert_array_equal(layer(to_variable(IDS)).numpy(), layer._w.numpy()[IDS[:, 0]])


def test_fc_flattens_and_sums_several_inputs(eager):
    layer, arrays = nn.FC("s", 2, bias_attr=False), [VOLUMES, sample(2, 3)]
    got = layer(list(map(to_variable, arrays))).numpy()
    weights = [each.numpy() for each in layer.parameters()]
    wanted = sum(x.reshape(2, -1) @ weight for x, weight in zip(arrays, weights, strict=True))
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert layer._w is layer.weight is layer.parameters()[0]


def test_what_is_set_before_the_first_call_stays(eager):
    layer, calls = nn.LayerNorm("s"), []
    layer.register_forward_post_hook(lambda *_: calls.append(1))
    layer.training = False
    twin = copy.deepcopy(layer)
    twin(input=to_variable(ROWS))
    assert (calls, twin.training, len(twin.parameters())) == ([1], False, 2)
    assert layer.parameters() == []


def test_an_unknown_argument_is_refused_at_once(eager):
    with pytest.raises(TypeError, match="Conv2D with a name scope takes name_scope, num_filters"):
        nn.Conv2D("s", 2, 3, kernel=1)
