import numpy as np

from cases import Case, ragged, sample, tensor
from paddle.fluid import layers

SCORES = sample(6, 3)
LABEL = ragged([[1], [1], [2]], [2, 1], "int32")
HEARD = ragged([[1], [2], [3], [9], [5]], [4, 0, 1])
SAID = ragged([[1], [3], [9], [4], [4], [5]], [3, 2, 1])


def scores_for(classes):
    return np.eye(3, dtype="float32")[np.array(classes)]


CASES = [
    Case(
        "warpctc",
        layer=lambda x, label: layers.warpctc(x, label),
        inputs={"x": ragged(SCORES, [4, 2]), "label": LABEL},
        outputs={"loss": [[2.688342], [1.372761]]},
    ),
    Case(
        "warpctc takes padded batches, with the steps first",
        layer=lambda x, label, steps, tokens: layers.warpctc(x, label, 2, False, steps, tokens),
        inputs={
            "x": SCORES.reshape(3, 2, 3),
            "label": tensor([[0, 1], [1, -1]], "int32"),
            "steps": [3, 2],
            "tokens": [2, 1],
        },
        outputs={"loss": [[1.76778], [1.949006]]},
    ),
    Case(
        "warpctc gives 0 for a sequence too short for its label",
        layer=lambda x, label: layers.warpctc(x, label),
        inputs={"x": ragged(SCORES, [2, 4]), "label": LABEL},
        outputs={"loss": [[0.0], [2.240364]]},
    ),
    Case(
        "warpctc takes an empty label",
        layer=lambda x, label: layers.warpctc(x, label),
        inputs={"x": ragged(SCORES, [2, 4]), "label": ragged([[1]], [0, 1], "int32")},
        outputs={"loss": [[1.749907], [2.059961]]},
    ),
    Case(
        "warpctc with norm_by_times divides only the gradient",
        layer=lambda x, label: layers.warpctc(x, label, norm_by_times=True),
        inputs={
            "x": ragged(np.zeros((2, 2), "float32"), [2]),
            "label": ragged([[1]], [1], "int32"),
        },
        outputs={"loss": [[0.287682]]},
        grads={"x": [[1 / 12, -1 / 12]] * 2},
    ),
    Case(
        "ctc_greedy_decoder merges repeats, but not across a blank or two sequences",
        layer=lambda x: layers.ctc_greedy_decoder(x, blank=0),
        inputs={"x": ragged(scores_for([1, 1, 0, 1, 1, 2, 0]), [4, 2, 1])},
        outputs={"out": ragged([[1], [1], [1], [2]], [2, 2, 0])},
    ),
    Case(
        "ctc_greedy_decoder keeps a padded batch's shape",
        layer=lambda x, steps: layers.ctc_greedy_decoder(x, 0, steps, padding_value=7),
        inputs={"x": scores_for([[1, 1, 2], [0, 2, 1]]), "steps": [[3], [2]]},
        outputs={"out": [[1, 2, 7], [2, 7, 7]], "length": [[2], [1]]},
    ),
    Case(
        "can keep repeats",
        op="ctc_align",
        inputs={"Input": ragged([[1], [1], [3], [2]], [3, 1], "int32")},
        attrs={"blank": 3, "merge_repeated": False},
        outputs={"Output": ragged([[1], [1], [2]], [2, 1], "int32")},
    ),
    Case(
        "edit_distance divides by the label's length",
        layer=lambda x, label: layers.edit_distance(x, label),
        inputs={"x": HEARD, "label": SAID},
        outputs={"distance": [[1 / 3], [1.0], [0.0]], "count": [3]},
    ),
    Case(
        "edit_distance ignores tokens",
        layer=lambda x, label: layers.edit_distance(x, label, False, ignored_tokens=[2, 5]),
        inputs={"x": HEARD, "label": SAID},
        outputs={"distance": [[0.0], [2.0], [0.0]], "count": [3]},
    ),
    Case(
        "edit_distance takes padded batches",
        layer=lambda x, label, m, n: layers.edit_distance(x, label, False, None, m, n),
        inputs={"x": [[1, 2, 3], [4, 0, 0]], "label": [[2, 3], [4, 0]], "m": [3, 1], "n": [2, 2]},
        outputs={"distance": [[1.0], [1.0]], "count": [2]},
    ),
    Case(
        "edit_distance takes what a decoder gives when it hears only blanks",
        layer=lambda x, label: layers.edit_distance(layers.ctc_greedy_decoder(x, 0), label, False),
        inputs={"x": ragged(scores_for([0, 0, 0]), [1, 1, 1]), "label": SAID},
        outputs={"distance": [[3.0], [2.0], [1.0]], "count": [3]},
        no_grad=True,
    ),
]
