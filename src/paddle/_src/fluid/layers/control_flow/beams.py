"""Beam search: one step of it, and the sentences at its end."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import INTEGERS, WIDE_FLOATS, checked
from paddle._src.fluid.layers.spellings import accepts_2018, overloaded_by


def _beam_search_2018(
    pre_ids: Variable, ids: Variable, scores: Variable, beam_size: int, end_id: int, level: int = 0
) -> Any:
    slots = {"pre_ids": pre_ids, "ids": ids, "scores": scores}
    layer = LayerHelper("beam_search")
    return layer.emit("beam_search_2018", **slots, beam_size=beam_size, end_id=end_id, level=level)


def _beam_search_decode_2018(ids: Variable, scores: Variable, name: str | None = None) -> Any:
    layer = LayerHelper("beam_search_decode", name=name)
    return layer.emit(
        "beam_search_decode_2018",
        Ids=ids,
        Scores=scores,
        SentenceIds=layer.create_variable_for_type_inference(ids.dtype),
        SentenceScores=layer.create_variable_for_type_inference(scores.dtype),
    )


@accepts_2018()
@overloaded_by(_beam_search_2018)
@accepts_earlier(["pre_ids pre_scores ids scores beam_size end_id level name"])
@checked(pre_ids=("int64",), pre_scores=WIDE_FLOATS, scores=WIDE_FLOATS)
def beam_search(
    pre_ids: Variable,
    pre_scores: Variable,
    ids: Variable | None,
    scores: Variable,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> Any:
    """One step of beam search: each source's best continuations of its prefixes.

    Args:
        pre_ids: The last id of each prefix, [prefixes, 1].
        pre_scores: The score of each prefix, [prefixes, 1].
        ids: The candidates, [prefixes, K]. If None, a candidate's id is its column.
        scores: Their scores, [prefixes, K], with a LoD that groups the rows by source.
        beam_size: How many continuations a source keeps.
        end_id: The id that finishes a prefix.
        level: The level of the LoD that holds the sources.
        is_accumulated: If False, `scores` are probabilities, whose logarithms are added to
            `pre_scores`.
        name: A prefix for the names of the variables that it creates.
        return_parent_idx: Also return the prefix of each continuation.

    Returns:
        The chosen ids and scores, both [chosen, 1], with a LoD of sources and then prefixes.
    """
    layer = LayerHelper("beam_search", name=name)
    results = layer.emit(
        "beam_search",
        pre_ids=pre_ids,
        pre_scores=pre_scores,
        ids=ids,
        scores=scores,
        selected_scores=layer.create_variable_for_type_inference(pre_scores.dtype),
        level=level,
        beam_size=beam_size,
        end_id=end_id,
        is_accumulated=is_accumulated,
    )
    return results if return_parent_idx else results[:2]


@accepts_2018()
@overloaded_by(_beam_search_decode_2018)
@checked(ids=("int64",), scores=WIDE_FLOATS)
def beam_search_decode(
    ids: Variable, scores: Variable, beam_size: int, end_id: int, name: str | None = None
) -> tuple[Variable, Variable]:
    """From arrays of each step's selections, the words and scores by source and by sentence.

    Args:
        ids: A tensor array of the ids that `beam_search` chose at each step.
        scores: A tensor array of their scores.
        beam_size: As given to `beam_search`.
        end_id: The id that finishes a sentence.
        name: A prefix for the names of the variables that it creates.

    Returns:
        Ids and scores, with a LoD of sources and then sentences.
    """
    require_static("beam_search_decode")
    layer = LayerHelper("beam_search_decode", name=name)
    return layer.emit(
        "beam_search_decode",
        Ids=ids,
        Scores=scores,
        SentenceIds=layer.create_variable_for_type_inference(ids.dtype),
        SentenceScores=layer.create_variable_for_type_inference(scores.dtype),
        beam_size=beam_size,
        end_id=end_id,
    )


@checked(ids=INTEGERS, parents=INTEGERS)
def gather_tree(ids: Variable, parents: Variable) -> Variable:
    """Each beam's whole path, traced back from the last step.

    Args:
        ids: The id that each beam chose, [steps, batch, beams]. The result has this shape.
        parents: The beam of the step before that each one continued, of the same shape.

    >>> with fluid.dygraph.guard():
    ...     ids = layers.assign(np.int64([[[1, 2]], [[3, 4]]]))
    ...     parents = layers.assign(np.int64([[[0, 0]], [[1, 0]]]))
    ...     print(layers.gather_tree(ids, parents).numpy().tolist())
    [[[2, 1]], [[3, 4]]]
    """
    return emit("gather_tree", Ids=ids, Parents=parents)
