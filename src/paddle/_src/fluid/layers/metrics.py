"""Layers that score a model's answers."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import FLOATS, INTEGERS, WIDE_FLOATS, checked
from paddle._src.fluid.layers.math.reductions import topk
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.ir import VarType

__all__ = ["accuracy", "auc", "chunk_eval", "mean_iou"]


@accepts_2018()
@checked(input=FLOATS)
def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """The share of rows whose label is among their `k` highest scores, with shape [1].

    Args:
        input: Scores or probabilities, [N, classes].
        label: int64 class ids, [N, 1].
        k: How many guesses a row has.
        correct: A variable to receive the number of rows that are right.
        total: A variable to receive N.

    >>> with fluid.dygraph.guard():
    ...     scores = layers.assign(np.float32([[0.1, 0.9], [0.8, 0.2]]))
    ...     label = layers.assign(np.int64([[1], [1]]))
    ...     print(layers.accuracy(scores, label).numpy())
    [0.5]
    """
    scores, indices = topk(input, k)
    return emit("accuracy", Out=scores, Indices=indices, Label=label, Correct=correct, Total=total)[
        0
    ]


@accepts_2018()
@checked(input=WIDE_FLOATS, label=INTEGERS)
def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the ROC curve of a binary classifier, accumulated over runs.

    Args:
        input: Probabilities, [N, 2]. Column 1 is that of the positive class.
        label: 0 or 1 for each row, [N, 1].
        curve: The kind of curve, "ROC".
        num_thresholds: Probabilities are counted in `num_thresholds + 1` buckets.
        topk: Not used.
        slide_steps: How many batches the second area covers.

    Returns:
        The area so far, that of the last `slide_steps` batches, and a list of four state variables.
        Set those to zero to start afresh.

    >>> p = layers.assign(np.float32([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]))
    >>> area, _, _ = layers.auc(p, layers.assign(np.int64([[0], [1], [0]])))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> _ = exe.run(fluid.default_startup_program())
    >>> exe.run(fetch_list=[area])[0].item()
    0.5
    """
    layer = LayerHelper("auc")
    areas = [layer.create_variable_for_type_inference("float64") for _ in range(2)]
    states: list[Variable] = []

    def accumulate(area: Variable, steps: int, shape: list[int]) -> None:
        for _ in range(2):
            states.append(layer.create_global_variable(True, dtype=VarType.INT64, shape=shape))
            layer.set_variable_initializer(states[-1], Constant(0.0))
        positives, negatives = states[-2:]
        layer.emit(
            "auc",
            Predict=input,
            Label=label,
            StatPos=positives,
            StatNeg=negatives,
            AUC=area,
            StatPosOut=positives,
            StatNegOut=negatives,
            curve=curve,
            num_thresholds=num_thresholds,
            slide_steps=steps,
        )

    accumulate(areas[1], slide_steps, [(1 + slide_steps) * (num_thresholds + 1) + 1])
    accumulate(areas[0], 0, [1, num_thresholds + 1])
    return areas[0], areas[1], states


@accepts_2018()
@checked(input=("int64",), label=("int64",))
def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """Precision, recall and F1 of tagged chunks, and how many were found, labelled and correct.

    The scheme is IOB, IOE, IOBES or plain. A label is its chunk's type times the scheme's number
    of tags, plus its tag; the label after all those is outside any chunk.

    Args:
        input: Predicted int64 labels: LoD sequences, [steps, 1], or with `seq_length` a padded
            batch.
        label: The true labels, in the same form.
        chunk_scheme: "IOB", "IOE", "IOBES" or "plain".
        num_chunk_types: The number of types of chunk.
        excluded_chunk_types: Types that are not counted.
        seq_length: int64 lengths of a padded batch, [sequences].
    """
    return emit(
        "chunk_eval",
        Inference=input,
        Label=label,
        SeqLength=seq_length,
        num_chunk_types=num_chunk_types,
        chunk_scheme=chunk_scheme,
        excluded_chunk_types=excluded_chunk_types or [],
    )


@checked(input=INTEGERS, label=INTEGERS)
def mean_iou(
    input: Variable, label: Variable, num_classes: int
) -> tuple[Variable, Variable, Variable]:
    """The mean intersection over union of the classes that occur, with the counts behind it.

    Args:
        input, label: The predicted and the true class of each pixel.
        num_classes: The number of classes.

    Returns:
        The mean of `correct / (correct + wrong)`, then `wrong` and `correct` for each class.
        A mistake counts against both its classes.
    """
    return emit("mean_iou", Predictions=input, Labels=label, num_classes=num_classes)
