"""Layers that compare sequences which are not aligned: CTC and the edit distance."""

from collections.abc import Sequence

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked
from paddle._src.fluid.layers.math.reductions import topk
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.reshaping import squeeze
from refluid.errors import Unsupported

__all__ = ["ctc_greedy_decoder", "edit_distance", "warpctc"]


@accepts_2018("input label blank norm_by_times use_cudnn", ignored=["use_cudnn"])
@checked(input=WIDE_FLOATS, label=("int32",), input_length=("int64",), label_length=("int64",))
def warpctc(
    input: Variable,
    label: Variable,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Variable:
    """The CTC loss: minus the log of the total probability of all alignments of each label.

    Args:
        input: Logits: LoD sequences, [steps, classes], or with both lengths [padded length,
            sequences, classes].
        label: int32 tokens: LoD sequences, [tokens, 1], or with both lengths [sequences, tokens].
        blank: The class that stands for no token.
        norm_by_times: Divide the gradient, but not the loss, by the number of steps.
        input_length: The int64 number of steps of each sequence.
        label_length: The int64 number of tokens of each.

    Returns:
        [sequences, 1].
    """
    if input_length is None or label_length is None:
        input_length = label_length = None
    return emit(
        "warpctc",
        Logits=input,
        Label=label,
        LogitsLength=input_length,
        LabelLength=label_length,
        blank=blank,
        norm_by_times=norm_by_times,
    )


@accepts_2018("input blank name")
def ctc_greedy_decoder(
    input: Variable,
    blank: int,
    input_length: Variable | None = None,
    padding_value: int = 0,
    name: str | None = None,
) -> Variable | tuple[Variable, Variable]:
    """Take the best class at each step, merge repeats and drop blanks.

    Args:
        input: Scores: LoD sequences, [steps, classes], or with `input_length` a padded batch,
            [sequences, padded length, classes].
        blank: The class that stands for no token.
        input_length: int64 lengths, [sequences, 1].
        padding_value: What fills the padded result after each sequence's tokens.
        name: A prefix for the names of the variables that it creates.

    Returns:
        LoD sequences of tokens, or with `input_length` a padded batch and its lengths.

    >>> with fluid.dygraph.guard():
    ...     scores = layers.assign(np.float32([np.eye(3)[[1, 1, 0, 1]]]))
    ...     length = layers.assign(np.int64([[4]]))
    ...     tokens, _ = layers.ctc_greedy_decoder(scores, 0, length)
    ...     print(tokens.numpy())
    [[1 1 0 0]]
    """
    layer = LayerHelper("ctc_greedy_decoder", name=name)
    _, best = topk(input, k=1)
    tokens, lengths = layer.emit(
        "ctc_align",
        Input=best if input_length is None else squeeze(best, [2]),
        InputLength=input_length,
        blank=blank,
        merge_repeated=True,
        padding_value=padding_value,
    )
    return tokens if input_length is None else (tokens, lengths)


@accepts_2018("input label normalized ignored_tokens name", ignored=["name"])
@checked(input=("int64",), label=("int64",))
def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> tuple[Variable, Variable]:
    """The Levenshtein distance of each sequence from its label, and the number of sequences.

    Args:
        input, label: Sequences of ids, [steps, 1].
        normalized: Divide by the label's length.
        ignored_tokens: Ids to drop from both first. Not for padded batches.
        input_length, label_length: With both, [N], the inputs are padded batches [N, steps].

    Returns:
        Distances [N, 1], and N as int64 of shape [1].

    >>> heard = layers.lod_reset(layers.assign(np.int64([[1], [2], [3]])), target_lod=[0, 3])
    >>> said = layers.lod_reset(layers.assign(np.int64([[1], [3]])), target_lod=[0, 2])
    >>> y, _ = layers.edit_distance(heard, said)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[0.5]]
    """
    layer = LayerHelper("edit_distance")
    if input_length is None or label_length is None:
        input_length = label_length = None
    if ignored_tokens is not None and len(ignored_tokens):
        if input_length is not None:
            raise Unsupported("edit_distance: ignored_tokens needs sequences, not padded batches")
        input = layer.emit("sequence_erase", X=input, tokens=ignored_tokens)
        label = layer.emit("sequence_erase", X=label, tokens=ignored_tokens)
    return layer.emit(
        "edit_distance",
        Hyps=input,
        Refs=label,
        HypsLength=input_length,
        RefsLength=label_length,
        normalized=normalized,
    )
