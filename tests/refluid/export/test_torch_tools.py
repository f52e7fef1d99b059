"""A module from `to_torch` gives what a plain call gives, or refuses, under torch's tools."""

import io

import pytest
import torch
from torch.autograd import forward_ad

import paddle.fluid as fluid
import refluid
from paddle.fluid import layers
from refluid.errors import EnforceNotMet, Unsupported
from refluid.export.torch_module import crf_loss
from refluid.ops.vision.normalization import batch_norm

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore:There is a performance"
)
LENGTHS = [40, 0, 23, 1]


def dense(x):
    return layers.fc(layers.tanh(layers.fc(x, 256, act="relu")), 256, act="softmax")


def convolutional(x):
    image = layers.reshape(x, [-1, 4, 8, 8])
    image = layers.batch_norm(layers.conv2d(image, 32, 3, padding=1), act="tanh")
    image = layers.instance_norm(layers.conv2d(image, 32, 3, padding=1, act="tanh"))
    return layers.fc(layers.pool2d(image, 2, "avg", 2), 5)


def recurrent(x):
    hidden = layers.dynamic_gru(layers.fc(x, 24), 8)
    hidden, _ = layers.dynamic_lstm(layers.fc(hidden, 16), 16)
    return layers.sequence_pool(hidden, "average")


def converted(build):
    x = fluid.data("x", [None, 256], lod_level=int(build is recurrent))
    out = build(x)
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    return refluid.to_torch(fluid.default_main_program(), [x], [out], fluid.global_scope()).eval()


def rows(seed, count=64):
    return torch.randn(count, 256, generator=torch.Generator().manual_seed(seed))


def assert_close(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4 * wanted.abs().max().item())


def gradient(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).square().sum(), x)[0]


@pytest.fixture(params=[dense, convolutional, recurrent])
def call(request):
    module = converted(request.param)
    return (lambda x: module((x, LENGTHS))) if request.param is recurrent else module


@pytest.mark.parametrize("taped", [False, True])
@pytest.mark.parametrize("build", [dense, convolutional])
def test_a_trace_is_saved_and_serves_other_batches(build, taped):
    module, file = converted(build), io.BytesIO()
    with torch.set_grad_enabled(taped):
        torch.jit.save(torch.jit.trace(module, rows(0)), file)
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    for x in rows(1), rows(2, 3), rows(3) * 1000:
        assert_close(traced(x), module(x))
    assert_close(gradient(traced, rows(1)), gradient(module, rows(1)))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: layers.reduce_max(x, 1),
        lambda x: layers.softmax_with_cross_entropy(x, layers.sigmoid(x), soft_label=True),
        layers.spectral_norm,
    ],
)
def test_fluids_own_gradients_survive_a_trace_and_a_jvp(build):
    module, x, tangent = converted(lambda x: build(layers.reshape(x, [64, 256]))), rows(1), rows(2)
    wanted = gradient(module, x)
    assert_close(gradient(torch.jit.trace(module, rows(0)), x), wanted)
    out, pushed = torch.func.jvp(module, (x,), (tangent,))
    assert_close((2 * out * pushed).sum(), (wanted * tangent).sum())


def test_a_trace_checks_a_size_that_python_read():
    module = converted(lambda x: layers.cast(layers.shape(x), "float32") * layers.reduce_mean(x))
    traced = torch.jit.trace(module, rows(0))
    assert_close(traced(rows(1)), module(rows(1)))
    with pytest.raises(torch.jit.Error, match="other sizes"):
        traced(rows(1, 3))


@pytest.mark.parametrize("record", [torch.jit.trace, torch.export.export])
def test_recording_refuses_lengths(record):
    with pytest.raises(Unsupported, match="lengths of the sequences"):
        record(converted(recurrent), ((rows(0), torch.tensor(LENGTHS)),))


@pytest.mark.parametrize("record", [torch.jit.trace, torch.export.export])
def test_recording_refuses_a_branch_on_data(record):
    module = converted(lambda x: layers.cond(layers.mean(x) > 0, lambda: x * 2, lambda: x * 3))
    with pytest.raises(EnforceNotMet, match=r"depend on the input|data-dependent"):
        record(module, (rows(0),))


@pytest.mark.parametrize(
    "tool", [torch.jit.trace, torch.export.export, lambda f, x: torch.func.jvp(f, x, x)]
)
def test_an_update_of_running_statistics_is_refused(tool):
    module = converted(convolutional).train()
    with pytest.raises(Unsupported, match="call eval"):
        tool(module, (rows(0),))


@pytest.mark.parametrize("build", [dense, convolutional])
def test_an_export_computes_on_new_input(build):
    module = converted(build)
    exported = torch.export.export(module, (rows(0),)).module()
    assert_close(exported(rows(1)), module(rows(1)))


def test_autocast_changes_nothing(call):
    x = rows(0).bfloat16()
    wanted = call(x.float())
    with torch.autocast("cpu"):
        assert torch.equal(call(x), wanted) and torch.equal(call(x.float()), wanted)


def test_a_backward_pass_inside_autocast_is_right(call):
    wanted = gradient(call, rows(0))
    with torch.autocast("cpu"):
        got = gradient(call, rows(0))
    # Torch's own backward products then run in bfloat16.
    torch.testing.assert_close(got, wanted, rtol=0, atol=0.03 * wanted.abs().max().item())


def test_a_compiled_function_calls_the_module_as_it_is(call):
    compiled = torch.compile(lambda x: call(x + 1) * 2, backend="aot_eager")
    for x in rows(0), rows(1):
        assert_close(compiled(x), call(x + 1) * 2)
    assert_close(gradient(compiled, rows(0)), gradient(lambda x: call(x + 1) * 2, rows(0)))


def test_func_grad(call):
    got = torch.func.grad(lambda x: call(x).square().sum())(rows(0))
    assert_close(got, gradient(call, rows(0)))


def test_func_vmap(call):
    batches = torch.stack([rows(0), rows(1)])
    with torch.no_grad():
        assert_close(torch.func.vmap(call)(batches), torch.stack([call(x) for x in batches]))


def test_forward_derivatives_agree_with_backward_ones(call):
    x, tangent = rows(0), gradient(call, rows(0))
    with torch.no_grad():
        out, pushed = torch.func.jvp(call, (x,), (tangent,))
        with forward_ad.dual_level():
            assert_close(forward_ad.unpack_dual(call(forward_ad.make_dual(x, tangent)))[1], pushed)
    assert_close((2 * out * pushed).sum(), tangent.square().sum())


def test_inference_mode(call):
    with torch.inference_mode():
        got = call(rows(0))
    assert_close(got, call(rows(0)))


def test_statistics_updated_in_inference_mode_can_be_trained_on():
    module = converted(convolutional).train()
    with torch.inference_mode():
        module(rows(0))
    assert gradient(module.eval(), rows(0)).any()


def test_the_crf_loss_under_func_grad():
    emission, transition, labels = rows(0)[:, :5], rows(1)[:7, :5], torch.arange(64) % 5

    def loss(x):
        return crf_loss(x, transition, labels, LENGTHS)

    got = torch.func.grad(lambda x: loss(x).square().sum())(emission)
    assert_close(got, gradient(loss, emission))


def _traced_gradient(module, x, seed):
    with torch.no_grad():
        traced = torch.jit.trace(module, torch.cat([x, x]), check_trace=False)
    return torch.autograd.grad(traced(x.requires_grad_()), x, seed)[0]


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "differentiate",
    [_traced_gradient, lambda module, x, seed: torch.func.vjp(module, x)[1](seed)[0]],
    ids=["trace", "func"],
)
def test_batch_norm_of_one_image_has_its_gradient(differentiate, frozen, before):
    """Either the image or its gradient is a view of tokens, as in a vision transformer."""

    def training(x):  # A module refuses to move its statistics under these tools.
        image = (x.mT if before else x).reshape(-1, 6, 2, 3)
        vectors = torch.ones(6), torch.zeros(6), torch.zeros(6), torch.ones(6)
        y = batch_norm(image, *vectors, None)[0].reshape(-1, 6, 6)
        return y if before else y.mT

    x = fluid.data("x", [None, 6, 6])
    image = layers.reshape(layers.transpose(x, [0, 2, 1]) if before else x, [-1, 6, 2, 3])
    y = layers.reshape(layers.batch_norm(image, is_test=True), [-1, 6, 6])
    out = y if before else layers.transpose(y, [0, 2, 1])
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    module = refluid.to_torch(fluid.default_main_program(), [x], [out], fluid.global_scope())
    values, seed = (rows(seed, 1)[:, :36].reshape(1, 6, 6) for seed in range(2))
    channels, g = (values[0].T, seed[0]) if before else (values[0], seed[0].T)
    if not frozen:
        deviation = (channels.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        z = (channels - channels.mean(1, True)) / deviation
        g = (g - g.mean(1, True) - z * (g * z).mean(1, True)) / deviation
    got = differentiate(module if frozen else training, values.clone(), seed)[0]
    assert_close(got.T if before else got, g)
