"""Applies the rules to a program, and marks each operator that they cannot translate."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from refluid.errors import Unsupported
from refluid.formats.hints import REFUSED
from refluid.formats.limits import quoted
from refluid.formats.paddle2.rewriter import PADDLE_2_5, RULES, Rewriter, is_scalar
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, VarType
from refluid.ir.program import PADDLE_2

# Each operator's version in 2.6, where that is over 1. A later one may mean something else.
_LATEST_VERSIONS = {
    **dict.fromkeys(("allclose", "conv2d_transpose", "distribute_fpn_proposals", "roll"), 2),
    **dict.fromkeys(("fake_channel_wise_dequantize_max_abs", "fill_constant", "roi_pool"), 2),
    **dict.fromkeys(("generate_proposal_labels", "generate_proposals"), 2),
    "moving_average_abs_max_scale": 2,
    "roi_align": 3,
    "set_value": 4,
}


def translate(program: ProgramDesc, op_versions: Mapping[str, int]) -> None:
    """Rewrite in place. What is left with the attribute `REFUSED` may be looked at, but not run."""
    ops = [op for block in program.blocks for op in block.ops]
    writes = Counter(name for op in ops for name in op.output_names)
    producers = {name: op for op in ops for name in op.output_names if writes[name] == 1}
    _declare_vectors(program, producers)
    for block in program.blocks:
        for op in block.ops:
            if op.type == "write_to_array":
                _declare_items(program, block, op)
    for block in program.blocks:
        translated = []
        for index, op in enumerate(block.ops):
            version = op_versions.get(op.type)
            rewriter = Rewriter(program, block, op.copy(), producers, version, index)
            try:
                translated += _translate_op(rewriter)
            except Unsupported as error:
                translated.append(_refused(op, str(error)))
            except (ArithmeticError, LookupError, TypeError, ValueError):
                translated.append(_refused(op, "with inputs and attributes that do not fit"))
        block.ops = translated
    _restore_scalars(program.blocks[0])


def _translate_op(op: Rewriter) -> list[OpDesc]:
    if op.version is not None and op.version > _LATEST_VERSIONS.get(op.type, 1):
        raise Unsupported(f"in its version {op.version}")
    op.fold_attribute_variables()
    rule = RULES.get(op.type)
    return op.finish(rule(op) if rule else None)


def _refused(op: OpDesc, case: str) -> OpDesc:
    marked = op.copy()
    marked.attrs[REFUSED] = f"{quoted(op.type)} {case} is not supported"
    marked.attr_types.pop(REFUSED, None)
    return marked


def _declare_vectors(program: ProgramDesc, producers: Mapping[str, OpDesc]) -> None:
    """A missing shape must not pass for rank 0: not before 2.5, and never for counts of boxes."""
    early = PADDLE_2 < program.version < PADDLE_2_5
    for var in program.all_vars():
        if is_scalar(var.spec) and not var.persistable and var.name in producers:
            slots = producers[var.name].outputs
            counts = any(var.name in slots[slot] for slot in slots if slot.endswith("Num"))
            if early or counts:
                var.spec = var.spec.with_shape(-1)


def _declare_items(program: ProgramDesc, block: BlockDesc, op: OpDesc) -> None:
    """An array often has no declared shape, which must not pass for items of rank 0."""
    names = [*op.inputs.get("X", ()), *op.outputs.get("Out", ())]
    found: list[Any] = [program.find_var(name, block.idx) for name in names]
    if len(found) == 2 and all(found) and not found[1].spec.shape:
        item, array = found
        if array.spec.kind is VarType.LOD_TENSOR_ARRAY:
            array.spec = array.spec.with_shape(*[-1] * item.spec.rank)


def _restore_scalars(block: BlockDesc) -> None:
    """A tensor of rank 0 has the shape [1] inside a program, and loses that axis on its way out."""
    fetches = [op for op in block.ops if op.type == "fetch"]
    fetched = {name for op in fetches for name in op.input_names}
    scalars = [name for name, var in block.vars.items() if is_scalar(var.spec)]
    restoring = [OpDesc("to_scalar", {"X": [n]}, {"Out": [n]}) for n in scalars if n in fetched]
    if restoring:
        block.ops = [*(op for op in block.ops if op.type != "fetch"), *restoring, *fetches]
