"""What the sequence layers refuse or warn of, and their rarely read outputs."""

import numpy as np
import pytest

from cases import Built, Case, ragged, sample
from paddle.fluid import layers, nets
from refluid.compiler import Options, optimized_graph
from refluid.errors import EnforceNotMet, Unsupported

WORDS, IDS = ragged(sample(3, 2), [2, 1]), ragged([[0], [1], [1]], [2, 1])
TOKENS = ragged(IDS.array, [2, 1], "int32")


def build(layer, *values):
    inputs = {f"x{index}": value for index, value in enumerate(values)}
    case = Case("", layer=lambda **xs: layer(*xs.values()), inputs=inputs, outputs={"out": []})
    return Built(case, free_batch=True)


def pad_to_one(x):
    return layers.sequence_pad(x, layers.assign(np.float32([0])), 1)[0]


def distance(*arguments):
    return layers.edit_distance(*arguments)[0]


@pytest.mark.parametrize(
    ("layer", "values", "message"),
    [
        (layers.sequence_reverse, [sample(3, 2)], "without LoD"),
        (layers.sequence_expand, [sample(3, 2), IDS], "3 rows in X but 2 sequences in Y"),
        (layers.sequence_expand, [WORDS, sample(2, 1)], "Y has 0 levels"),
        (layers.sequence_expand, [WORDS, ragged([1], [1])], "2 sequences in X but 1 in Y"),
        (layers.sequence_expand_as, [sample(3, 2), IDS], "3 rows in X but 2 sequences in Y"),
        (lambda *x: layers.sequence_concat([*x]), [IDS, ragged([[1]], [1])], "but 1 in another"),
        (layers.sequence_slice, [WORDS, [[0], [1]], [[1], [1]]], "sequence 1 has 1 rows"),
        (layers.sequence_slice, [WORDS, [[0], [-1]], [[1], [1]]], "Offset holds -1"),
        (layers.sequence_slice, [WORDS, [[0]], [[1]]], "each of the 2 sequences"),
        (lambda x: layers.sequence_reshape(x, 4), [WORDS], "2 values of sequence 1"),
        (layers.sequence_scatter, [sample(2, 1), IDS, sample(3, 1)], "id 1 is outside"),
        (pad_to_one, [WORDS], "cannot pad to 1 steps: a sequence has 2"),
        (layers.sequence_unpad, [sample(2, 2), [1, 3]], "Length holds 3"),
        (lambda x: layers.lod_reset(x, target_lod=[2, 1]), [WORDS], "must start at 0"),
        (lambda x: layers.lod_reset(x, target_lod=[0, 2]), [WORDS], "there are 3 rows"),
        (lambda x: layers.lod_append(x, [0, 3]), [WORDS], "the level inside it has 1"),
        (layers.warpctc, [WORDS, ragged([[1], [2]], [1, 1], "int32")], "label 2 is outside"),
        (layers.warpctc, [WORDS, TOKENS], "Label holds the blank"),
        (layers.sequence_softmax, [WORDS], "one value in each row"),
        (distance, [IDS, ragged([[1]], [1, 0])], "reference 1 is empty"),
        (lambda x, h: layers.gru_unit(x, h, 6)[0], [sample(3, 6), sample(1, 2)], "HiddenPrev"),
    ],
)
def test_a_run_names_what_does_not_fit(layer, values, message):
    built = build(layer, *values)
    with pytest.raises(EnforceNotMet, match=message):
        built.run(built.outputs)


@pytest.mark.parametrize(
    ("layer", "values", "kind", "message"),
    [
        (layers.sequence_last_step, [IDS], TypeError, "float32 or float64, not int64"),
        (lambda x: layers.sequence_enumerate(x, 2), [WORDS], TypeError, "int32 or int64"),
        (layers.sequence_concat, [WORDS], TypeError, "a list"),
        (layers.lod_reset, [WORDS], ValueError, "y or target_lod"),
        (lambda x: layers.sequence_conv(x, 1, 3, 2), [WORDS], Unsupported, "contextStride=2"),
        (lambda x, y: layers.warpctc(x, y, 2), [WORDS, TOKENS], EnforceNotMet, "blank=2"),
        (lambda x, n: distance(x, x, True, [0], n, n), [[[1]], [1]], Unsupported, "ignored_tokens"),
        (lambda x: layers.gru_unit(x, x, 6), [WORDS], EnforceNotMet, "Input must have shape"),
        (layers.lstm_unit, [WORDS, WORDS, sample(3, 3)], ValueError, "but the cell is"),
        (nets.scaled_dot_product_attention, [WORDS] * 3, ValueError, "batch, steps, width"),
        (lambda x: nets.img_conv_group(x, [1], 2, [1, 1]), [WORDS], ValueError, "1 convolutions"),
    ],
)
def test_a_layer_refuses(layer, values, kind, message):
    with pytest.raises(kind, match=message):
        build(layer, *values)


@pytest.mark.parametrize(
    ("layer", "keyword"),
    [
        (lambda x, **given: layers.gru_unit(x, layers.fc(x, 4), 12, **given)[0], "activation"),
        (lambda x, **given: layers.dynamic_lstmp(x, 12, 2, **given)[0], "proj_activation"),
    ],
)
def test_an_activation_that_the_original_passes_over_gives_a_warning(layer, keyword):
    x = ragged(sample(3, 12), [3])
    with pytest.warns(UserWarning, match=f"not {keyword}='relu'"):
        asked = build(lambda x: layer(x, **{keyword: "relu"}), x)
    usual = build(layer, x)
    np.testing.assert_array_equal(*(each.run(each.outputs)["out"].array for each in (asked, usual)))


def test_max_index_is_computed_only_when_it_is_fetched():
    x = ragged([[1.0, 5.0], [2.0, 4.0], [0.0, 0.0]], [2, 0, 1])
    built = build(lambda x: layers.sequence_pool(x, "max"), x)
    out = built.outputs["out"]
    places = built.program.global_block().var(out.op.output("MaxIndex")[0])
    got = built.run({"places": places})["places"].array
    assert (got.tolist(), got.dtype) == ([[1, 0], [-1, -1], [2, 2]], "int32")
    graph = optimized_graph(built.program.ir, ["in.x0"], [out.name], Options())
    assert [node.type for node in graph.nodes] == ["sequence_pool"]
