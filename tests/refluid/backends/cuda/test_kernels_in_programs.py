"""The kernels behind the executor, where the passes have chosen their operators and layouts."""

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.backends.cuda import launch


@pytest.fixture
def launched(request, monkeypatch):
    """The names of the kernels that have run, on the card or on its stand-in."""
    if pytest.importorskip("triton").knobs.runtime.interpret:
        request.getfixturevalue("simulated_triton")
    names, run = set(), launch.run

    def noted(function, *rest):
        names.add(f"{function.fn.__module__.rpartition('.')[2]}.{function.fn.__name__}")
        run(function, *rest)

    monkeypatch.setattr(launch, "run", noted)
    return names


def tagger():
    words, tags = (fluid.data(name, [None, 1], "int64", lod_level=1) for name in ("words", "tags"))
    x = layers.embedding(words, [9, 6], is_sparse=True)
    x = layers.concat([layers.dynamic_gru(layers.fc(x, 12), 4, is_reverse=r) for r in (0, 1)], 1)
    x, _ = layers.dynamic_lstm(layers.fc(x, 16), 16)
    summary = fluid.nets.sequence_conv_pool(x, 4, 3, act="tanh")
    weights = layers.sequence_softmax(layers.fc(x, 1, bias_attr=False))
    emission = layers.fc(x * weights + layers.sequence_expand_as(summary, x), 3)
    loss = layers.mean(layers.linear_chain_crf(emission, tags, fluid.ParamAttr("moves")))
    path = layers.crf_decoding(emission, fluid.ParamAttr("moves"))
    fluid.optimizer.Momentum(0.3, 0.9).minimize(loss)
    return loss, path


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy, about lanes that are masked
@pytest.mark.filterwarnings("error:.*failed its check")
def test_training_matches_the_cpu(launched):
    fluid.default_startup_program().random_seed = 1
    fetches, main = list(tagger()), fluid.default_main_program()

    def train(place):
        rng, results = np.random.default_rng(0), []
        with fluid.scope_guard(fluid.Scope()):
            fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
            for lengths in [3, 0, 1], [2, 4]:
                feed = {
                    name: fluid.create_lod_tensor(
                        rng.integers(0, limit, (sum(lengths), 1)), [lengths], fluid.CPUPlace()
                    )
                    for name, limit in (("words", 9), ("tags", 3))
                }
                results += fluid.Executor(place).run(main, feed, fetches, return_numpy=False)
            scope = fluid.global_scope()
            results += [scope.find_var(each.name).get_tensor() for each in main.all_parameters()]
        return map(np.array, results)

    for got, wanted in zip(train(fluid.CUDAPlace(0)), train(fluid.CPUPlace()), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)
    families = {name.partition(".")[0] for name in launched}
    assert families >= {"crf", "gru", "lstm", "sequences", "sparse", "windows"}
