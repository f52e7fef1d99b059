import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import paddle.fluid as fluid
import refluid
from paddle.fluid import layers
from refluid.errors import FeedError
from refluid.export.torch_module import crf_loss

LENGTHS = [3, 0, 5, 1]
RANDOM = np.random.default_rng(0)
WORDS, TAGS = RANDOM.integers(11, size=(9, 1)), RANDOM.integers(4, size=(9, 1))
IMAGES = RANDOM.normal(size=(4, 3, 8, 8)).astype("float32")


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def converted(feeds, fetches):
    return refluid.to_torch(fluid.default_main_program(), feeds, fetches, fluid.global_scope())


def ragged(rows):
    return fluid.create_lod_tensor(rows, [LENGTHS], fluid.CPUPlace())


def embedded():
    return layers.embedding(fluid.data("words", [None, 1], "int64", 1), [11, 6], is_sparse=True)


def tagger():
    rows = embedded()
    ways = [layers.dynamic_gru(layers.fc(rows, 15), 5, is_reverse=back) for back in (False, True)]
    emission = layers.fc(layers.concat(ways, 1), 4)
    tags = fluid.data("tags", [None, 1], "int64", 1)
    cost = layers.linear_chain_crf(emission, tags, fluid.ParamAttr("crfw"))
    return emission, layers.mean(cost)


def looped():
    rows, rnn = embedded(), layers.DynamicRNN()
    with rnn.block():
        step, memory = rnn.step_input(rows), rnn.memory(shape=[5])
        hidden = layers.fc([step, memory], 5, act="tanh")
        rnn.update_memory(memory, hidden)
        rnn.output(hidden)
    return layers.mean(rnn())


def text_classifier():
    rows = embedded()
    hidden, _ = layers.dynamic_lstm(layers.fc(rows, 16), 16)
    pooled = fluid.nets.sequence_conv_pool(hidden, 4, 3, act="tanh", pool_type="max")
    return layers.mean(layers.fc(pooled, 2, act="sigmoid"))


def residual(frozen=False):
    def block(x, act=None):
        return layers.batch_norm(layers.conv2d(x, 4, 3, padding=1), act, use_global_stats=frozen)

    x = block(fluid.data("images", [None, 3, 8, 8]), "relu")
    x = layers.relu(block(x) + x)
    return layers.mean(layers.square(layers.fc(layers.conv2d(x, 4, 3, act="relu"), 3)))


def partly_stopped():
    first = layers.fc(embedded(), 6)
    first.stop_gradient = True
    fixed = layers.fc(first, 6, param_attr=fluid.ParamAttr(trainable=False))
    return layers.mean(layers.square(layers.fc(fixed, 2)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: tagger()[1],
        looped,
        text_classifier,
        residual,
        lambda: residual(True),
        partly_stopped,
    ],
)
def test_torch_sgd_takes_the_steps_that_fluid_takes(build):
    loss = build()
    fluid.optimizer.SGD(0.1).minimize(loss)
    executor = started()
    given = {"words": WORDS, "tags": TAGS, "images": IMAGES}
    given = {n: v for n, v in given.items() if loss.block.has_var(n)}
    module = converted(list(given), [loss])
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(3):
        feed = {n: v if n == "images" else ragged(v) for n, v in given.items()}
        (wanted,) = executor.run(feed=feed, fetch_list=[loss])
        tensors = {n: torch.tensor(v) for n, v in given.items()}
        got = module(**{n: v if n == "images" else (v, LENGTHS) for n, v in tensors.items()})
        optimizer.zero_grad()
        got.backward()
        optimizer.step()
        np.testing.assert_allclose(got.detach(), wanted, rtol=1e-3, atol=1e-5)
    for name, value in module.state_dict().items():
        kept = np.array(fluid.global_scope().find_var(name).get_tensor())
        np.testing.assert_allclose(value, kept, rtol=1e-3, atol=1e-4, err_msg=name)


def test_a_saved_model_starts_in_eval_mode_and_can_train(tmp_path):
    x = fluid.data("x", [None, 3, 8, 8])
    y = layers.dropout(layers.batch_norm(layers.conv2d(x, 4, 3)), 0.5)
    executor, program = started(), fluid.default_main_program().clone(for_test=True)
    fluid.io.save_inference_model(str(tmp_path), ["x"], [y], executor)
    module, images = refluid.to_torch(tmp_path), torch.tensor(IMAGES, requires_grad=True)
    assert set(dict(module.named_buffers())) == {"batch_norm_0.w_1", "batch_norm_0.w_2"}
    wanted = executor.run(program, {"x": IMAGES}, [y])[0]
    np.testing.assert_allclose(module(images).detach(), wanted, atol=1e-5)
    module(images).sum().backward()
    assert images.grad.any() and module.conv2d_0.w_0.grad.any()
    assert not module.batch_norm_0.w_1.any()
    assert 0.3 < (module.train()(images) == 0).float().mean() < 0.7
    assert module.batch_norm_0.w_1.any() and not module.batch_norm_0.w_1.requires_grad


def test_a_saved_tagger_is_tuned_through_its_emission_and_saved_whole(tmp_path):
    emission, _ = tagger()
    path = layers.crf_decoding(emission, fluid.ParamAttr("crfw"))
    executor = started()
    fluid.io.save_inference_model(str(tmp_path / "old"), ["words"], [path], executor)
    module = refluid.to_torch(tmp_path / "old", fetches=[emission.name]).train()
    optimizer, tags = torch.optim.Adam(module.parameters(), 0.05), torch.tensor(TAGS)
    for _ in range(80):
        optimizer.zero_grad()
        crf_loss(module((WORDS, LENGTHS)), module.crfw, tags, LENGTHS).mean().backward()
        optimizer.step()
    module.save(tmp_path / "new")
    with fluid.scope_guard(fluid.Scope()):
        program, _, fetches = fluid.io.load_inference_model(str(tmp_path / "new"), executor)
        (found,) = executor.run(program, {"words": ragged(WORDS)}, fetches, return_numpy=False)
    np.testing.assert_array_equal(found, TAGS)


def test_weights_are_a_copy_until_they_are_written_back():
    y = layers.fc(fluid.data("x", [None, 2]), 1, param_attr=fluid.initializer.Constant(1.0))
    executor, feed = started(), {"x": np.ones((1, 2), "float32")}
    module = converted(["x"], [y])
    torch.nn.init.constant_(module.fc_0.w_0, 3.0)
    assert executor.run(feed=feed, fetch_list=[y])[0] == 2
    module.write_to(fluid.global_scope())
    torch.nn.init.zeros_(module.fc_0.w_0)
    assert executor.run(feed=feed, fetch_list=[y])[0] == 6


def test_awkward_names_map_back_and_survive_a_copy():
    names = ["a", "a.b", "a_b", "training", "forward.w", "x..y", "feeds", "deep.er.w", "save"]
    y = fluid.data("x", [None, 2])
    for name in names:
        y = layers.fc(y, 2, param_attr=name, bias_attr=False)
    started()
    module, x = converted(["x"], [y]), torch.ones(1, 2)
    assert sorted(module.fluid_names[key] for key in module.state_dict()) == sorted(names)
    assert module.variable("deep.er.w") is module.deep.er.w
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(twin(x), module(x))
        torch.nn.init.zeros_(twin.a)
        assert module(x).any() and not twin(x).any()


def test_wrong_calls_are_named():
    emission, loss = tagger()
    started()
    with pytest.raises(FeedError, match="Did you mean 'words'"):
        converted(["word"], [emission])
    with pytest.raises(FeedError, match="needs 'tags'"):
        converted(["words"], [loss])
    module = converted(["words"], [emission])
    with pytest.raises(FeedError, match="each of the inputs"):
        module()
    with pytest.raises(FeedError, match="add up to 4, but there are 9 rows"):
        module((WORDS, [1, 3]))


def test_importing_refluid_does_not_import_torch():
    code = "import sys, refluid; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
