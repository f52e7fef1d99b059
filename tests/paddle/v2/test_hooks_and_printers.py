import io

import numpy as np
import pytest

import paddle.v2 as paddle
from paddle.v2 import attr, evaluator, layer
from paddle.v2.topology import Topology
from v2_checks import LINEAR, dense, integers, train


@pytest.mark.parametrize(("ratio", "kept"), [(0.5, [0, 2]), (None, [2])])
def test_pruned_values_stay_zero(ratio, kept):
    pruned = attr.Param("w", update_hooks=attr.Hook("pruning", ratio))
    cost = layer.sum_cost(layer.fc(dense("x", 4), 1, LINEAR, param_attr=pruned, bias_attr=False))
    parameters, first = paddle.parameters.create(cost), np.float32([3, 1, -4, -2])
    parameters["w"] = first
    train(cost, parameters, [[([1, 1, 1, 1],)]] * 2, paddle.optimizer.Momentum(learning_rate=0.25))
    assert parameters["w"].ravel().tolist() == [
        first[i] - 0.5 if i in kept else 0 for i in range(4)
    ]
    saved, again = io.BytesIO(), io.BytesIO()
    parameters.to_tar(saved)
    paddle.parameters.Parameters.from_tar(io.BytesIO(saved.getvalue())).to_tar(again)
    assert b"pruning" in again.getvalue()


def test_bad_hooks_are_refused():
    with pytest.raises(ValueError, match="only type"):
        attr.HookAttr("dpruning")
    with pytest.raises(ValueError, match="from 0 to 1"):
        attr.Hook("pruning", 1.5)
    with pytest.raises(TypeError, match="update_hooks"):
        attr.Param(update_hooks="pruning")


@pytest.mark.parametrize("sparse", [False, True])
def test_use_sparse_updater(sparse):
    out = layer.embedding(integers("x", 4), 2, param_attr=attr.Param(sparse_update=sparse))
    assert Topology(out).use_sparse_updater() is sparse


def run(x, *samples, extra=None):
    cost = layer.sum_cost(x * 3)
    parameters, still = paddle.parameters.create(cost), paddle.optimizer.Momentum(learning_rate=0)
    return train(cost, parameters, [samples], still, extra_layers=extra)[0]


def shifted(size, level=0, act=None):
    return layer.addto(dense("x", size, level), act, "h", bias_attr=True)


def test_printers_of_rows(capsys):
    h, label = shifted(3), integers("y", 3)
    evaluator.value_printer([h, label])
    evaluator.maxid_printer(h, 2)
    evaluator.classification_error_printer(h, label)
    run(h, ([1, 3, 2], 1), ([0.5, 0, -1], 2), extra=label)
    assert capsys.readouterr().out == (
        "layer=h value:\n1 3 2\n0.5 0 -1\nlayer=y value:\n1\n2\n"
        "layer=h row max id vector:\n1 : 3, 2 : 2, \n0 : 0.5, 1 : 0, \n"
        "Printer=Classification Error:\n0\n1\n"
    )


def test_maxframe_printer(capsys):
    evaluator.maxframe_printer(h := shifted(1, 1), 2)
    run(h, ([[1], [5], [2]],), ([[4]],))
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:] == ["1 : 5, 2 : 2, total 3 frames", "0 : 4, total 1 frames"]


def test_gradient_printer_prints_only_in_training(capsys):
    evaluator.gradient_printer(h := shifted(2, act=paddle.activation.Relu()))
    trainer = run(h, ([1, -1],))
    assert trainer.test(lambda: [[([1, -1],)]]).metrics == {}
    assert capsys.readouterr().out == "layer=h grad matrix:\n3 0\n"


@pytest.mark.parametrize(
    ("level", "ids", "text"),
    [(1, [2, 0], "7\t c a\n"), (2, [[2, 0], [1]], "7\t c a\n\t b\n\n")],
)
def test_seqtext_printer(tmp_path, level, ids, text):
    (tmp_path / "words").write_text("a\nb\nc\n")
    (tmp_path / "out").write_text("old")
    h, words, number = shifted(1), integers("words", 3, level), integers("number", 9)
    evaluator.seqtext_printer(words, tmp_path / "out", number, tmp_path / "words")
    run(h, ([0], ids, 7), ([0], ids, 7), extra=[words, number])
    assert (tmp_path / "out").read_text() == 2 * text


def test_seqtext_printer_ranks_the_results_of_a_search(tmp_path):
    chances = dense("chances", 3)

    def step(chances, word):
        return layer.addto([chances, word * 0])

    inputs = [layer.StaticInput(chances), layer.GeneratedInput(3, "table", 3)]
    search = layer.beam_search(step, inputs, 0, 1, 2, max_length=1)
    evaluator.seqtext_printer(search, tmp_path / "out", delimited=False)
    run(shifted(1), (np.exp([-3, -1, -2]), [0]), extra=search)
    assert (tmp_path / "out").read_text() == "0\n0\t-1\t1\n1\t-2\t2\n\n"
