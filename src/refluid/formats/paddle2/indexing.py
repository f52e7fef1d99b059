"""Rules for operators that read or write parts of a tensor."""

from typing import Any

from refluid.formats.paddle2.rewriter import Results, Rewriter, Var, axis_in, refuse_if, translates
from refluid.formats.paddle2.shapes import listed_values
from refluid.ir import VarType


@translates()
def gather(op: Rewriter) -> Var:
    if op.has("Axis"):
        op.fold_input("Axis", "axis")
    x, index = op.input(), op.input("Index")
    axis, _ = axis_in(op.attr("axis", 0), x.rank), op.attr("overwrite", True)
    out = op.emit("index_select", X=x, Index=index, dim=axis)
    return out if index.rank else op.emit("squeeze2", X=out, axes=[axis])


@translates("lookup_table_v2", "one_hot_v2", "sequence_mask")
def _adds_last_axis(op: Rewriter) -> Results:
    if op.peek("Ids" if op.type == "lookup_table_v2" else "X").rank:
        return None
    return op.reshape(op.keep("Y" if op.type == "sequence_mask" else "Out"), -1)


@translates()
def scatter(op: Rewriter) -> None:
    if not op.peek("Ids").rank and 0 < op.peek("Updates").rank < op.peek().rank:
        op.set_input("Updates", op.emit("unsqueeze2", X=op.input("Updates"), axes=[0]))


@translates()
def where_index(op: Rewriter) -> None:
    refuse_if(not op.peek("Condition").rank, "on a tensor of rank 0")


@translates()
def masked_select(op: Rewriter) -> Var:
    x, mask = op.input(), op.input("Mask")
    refuse_if(x.rank != mask.rank, "with a mask of another rank")
    zeros = op.emit("fill_any_like", VarType.INT32, X=x, value=0.0, dtype=VarType.INT32)
    # Each of the two broadcasts to the other.
    mask = op.binary("add", zeros, op.cast(mask, VarType.INT32))
    x = op.emit("expand_v2", X=x, Shape=op.shape(mask))
    flags = op.cast(op.reshape(mask, -1), VarType.BOOL)
    places = op.emit("where_index", VarType.INT64, Condition=flags)
    return op.emit("gather", X=op.reshape(x, -1), Index=places)


@translates()
def repeat_interleave(op: Rewriter) -> Var:
    refuse_if(op.has("RepeatsTensor"), "with a tensor of repeats")
    x, repeats = op.input(), op.attr("Repeats", 0)
    axis = axis_in(op.attr("dim", 0), x.rank)
    places = op.arange(op.binary("mul", op.sizes(x, [axis])[0], repeats))
    return op.emit("index_select", X=x, Index=op.binary("div", places, repeats), dim=axis)


@translates("slice", "strided_slice")
def _slice(op: Rewriter) -> Results:
    if op.spec(op.peek("Input").name).kind is VarType.LOD_TENSOR_ARRAY:
        return _array_item(op)
    # Unlike Fluid's, a slice may be empty.
    if 0 in op.declared().shape:
        op.attrs["infer_flags"] = [-1] * len(op.attrs["axes"])
    return None


def _array_item(op: Rewriter) -> Var:
    refuse_if(op.spec(op.declared().name).kind is VarType.LOD_TENSOR_ARRAY, "of an array")
    array, starts = op.input("Input"), op.ints("starts")
    given = op.optional("StartsTensor") or op.optional("StartsTensorList")
    op.rest("axes", "decrease_axis", "ends", "infer_flags")
    op.inputs("EndsTensor"), op.inputs("EndsTensorList")
    index = op.cast(given, VarType.INT64) if given else op.constant(starts[0], VarType.INT64)
    from_end = op.cast(op.compare("less_than", index, 0), VarType.INT64)
    length = op.emit("lod_array_length", VarType.INT64, X=array)
    index = op.binary("add", index, op.binary("mul", from_end, length))
    return op.emit("read_from_array", X=array, I=index)


@translates()
def set_value(op: Rewriter) -> Var:
    """Slice a tensor of flat indices, and scatter the values to those."""
    x, given = op.input("Input"), op.optional("ValueTensor")
    value_rank = given.rank if given else len(op.attrs.get("shape", ()))
    value = listed_values(op) if given is None else given
    op.rest("dtype", "shape", "values", *[name for name in op.attrs if name.endswith("_values")])
    axes, steps, step_parts = op.ints("axes"), op.ints("steps"), op.inputs("StepsTensorList")
    bounds: dict[str, Any] = {"axes": axes, "infer_flags": [-1] * len(axes)}
    bounds |= {name: op.ints(name) for name in ("starts", "ends")}
    bounds |= {slot: op.inputs(slot) for slot in ("StartsTensorList", "EndsTensorList")}
    strided = bool(step_parts) or any(step != 1 for step in steps)
    if strided:
        bounds |= {"strides": steps, "StridesTensorList": step_parts}
    decreased, added = op.ints("decrease_axes"), op.ints("none_axes")

    shape = op.shape(x)
    count = op.emit("reduce_prod", X=op.cast(shape, VarType.INT64), reduce_all=True)
    places = op.emit("reshape2", X=op.arange(count), Shape=shape)
    if axes:
        kind = "strided_slice" if strided else "slice"
        places = op.emit(kind, Input=places, decrease_axis=decreased, **bounds)
    if added:
        # They are counted among the axes before any was decreased.
        added = [axis - sum(each < axis for each in decreased) + n for n, axis in enumerate(added)]
        places = op.emit("unsqueeze2", X=places, axes=added)
    # The value may have more axes than the slice, if their size is 1.
    rank = max(x.rank - len(decreased), 1) + len(added)
    if value_rank > rank:
        places = op.emit("unsqueeze2", X=places, axes=list(range(value_rank - rank)))
    values = op.emit("expand_v2", X=op.cast(value, x.dtype), Shape=op.shape(places))
    flat = [op.reshape(each, -1) for each in (x, places, values)]
    out = op.emit("scatter", X=flat[0], Ids=flat[1], Updates=flat[2])
    return op.emit("reshape2", X=out, Shape=shape)
