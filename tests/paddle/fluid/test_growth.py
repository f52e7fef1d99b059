"""Work and memory that must stay in proportion to the size of a program or of a batch."""

import sys
import tracemalloc

import numpy as np
import torch.nn.functional as F

import paddle.fluid as fluid
from paddle.fluid import layers
from running import run, sequences


def calls_to_unroll(steps):
    calls = []
    with fluid.program_guard(fluid.Program(), startup := fluid.Program()):
        state = fluid.data("x", [None, 4])
        sys.setprofile(lambda *_: calls.append(None))
        try:
            for step in range(steps):
                state = layers.fc(state, 4, param_attr="w", bias_attr=f"b{step // 2}")
        finally:
            sys.setprofile(None)
    assert len(startup.global_block().ops) == 1 + steps // 2
    return len(calls)


def test_building_with_shared_weights_takes_linear_work():
    assert calls_to_unroll(300) < 11 * calls_to_unroll(30)


def test_an_operators_index_follows_edits():
    block = layers.fc(fluid.data("x", [None, 4]), 4, act="tanh").block
    assert [op.idx for op in block.ops] == [0, 1, 2]
    block._remove_op(1)
    assert [op.idx for op in block.ops] == [0, 1]


def test_edit_distance_does_not_pad_short_pairs_to_the_longest():
    pair = (fluid.data(name, [None, 1], "int64", lod_level=1) for name in "hr")
    distances, _ = layers.edit_distance(*pair, normalized=False)
    lengths = [2, 0] * 300 + [1000] + [3] * 600
    tokens = np.zeros((sum(lengths), 1), "int64")
    feed = {"h": sequences(tokens, lengths), "r": sequences(tokens + 1, lengths)}
    assert run(distances, **feed).ravel().tolist() == lengths
    tracemalloc.start()
    try:
        run(distances, **feed)
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_ctc_does_not_pad_short_sequences_to_the_longest(monkeypatch):
    sizes, ctc_loss = [], F.ctc_loss
    monkeypatch.setattr(
        F, "ctc_loss", lambda x, *a, **k: sizes.append(x.numel()) or ctc_loss(x, *a, **k)
    )
    x = fluid.data("x", [None, 2], lod_level=1)
    loss = layers.warpctc(x, fluid.data("y", [None, 1], "int32", lod_level=1))
    steps = np.array([2] * 20 + [100] + [3] * 20)
    logits = np.zeros((steps.sum(), 2), "float32")
    found = run(loss, x=sequences(logits, steps), y=sequences(np.ones((41, 1), "int32"), [1] * 41))
    # Of the 2 ** n paths, n (n + 1) / 2 have one run of the label.
    np.testing.assert_allclose(
        found.ravel(), steps * np.log(2) - np.log(steps * (steps + 1) / 2), 1e-5
    )
    assert sum(sizes) <= 4 * logits.size
