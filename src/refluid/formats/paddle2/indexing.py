"""Rules for operators that read or write parts of a tensor."""

from typing import Any

from refluid.formats.paddle2.rewriter import Results, Rewriter, Var, axis_in, refuse_if, translates
from refluid.formats.paddle2.shapes import broadcast, listed_values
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
    x, mask = broadcast(op, [op.input(), op.input("Mask")])
    flags = op.reshape(mask, -1)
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

    places = _flat_indices(op, x)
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
    return _put(op, x, places, value)


def _flat_indices(op: Rewriter, x: Var) -> Var:
    """A tensor of the shape of `x` that counts its values."""
    return op.emit(
        "reshape2", X=op.arange(op.emit("size", VarType.INT64, Input=x)), Shape=op.shape(x)
    )


def _put(op: Rewriter, x: Var, places: Var, value: Var, add: bool = False) -> Var:
    """`x` with `value` written or added at flat indices, to whose shape it broadcasts."""
    values = op.emit("expand_v2", X=op.cast(value, x.dtype), Shape=op.shape(places))
    flat, ids, updates = op.reshape(x, -1), op.reshape(places, -1, 1), op.reshape(values, -1)
    if add:
        out = op.emit("scatter_nd_add", X=flat, Index=ids, Updates=updates)
    else:
        out = op.emit("scatter", X=flat, Ids=ids, Updates=updates)
    return op.emit("reshape2", X=out, Shape=op.shape(x))


@translates()
def put_along_axis(op: Rewriter) -> Var:
    x, how = op.input("Input"), op.attr("Reduce", "assign")
    refuse_if(how not in ("add", "assign"), f"with Reduce={how!r:.40}")
    refuse_if(not op.attr("Include_self", True) and how == "add", "without Include_self")
    along = {"Index": op.input("Index"), "Axis": op.attr("Axis", 0)}
    places = op.emit("take_along_axis", Input=_flat_indices(op, x), **along)
    return _put(op, x, places, op.input("Value"), how == "add")


@translates()
def index_add(op: Rewriter) -> Var:
    x, index, axis = op.input(), op.input("Index"), op.attr("axis", 0)
    places = op.emit("index_select", X=_flat_indices(op, x), Index=index, dim=axis)
    return _put(op, x, places, op.input("AddValue"), add=True)


@translates()
def index_put(op: Rewriter) -> Var:
    x, indices = op.input("x"), op.inputs("indices")
    if any(each.dtype is VarType.BOOL for each in indices):
        refuse_if(len(indices) > 1, "with a mask beside another index")
        coordinates = op.emit("where_index", VarType.INT64, Condition=indices[0])
    else:
        wrapped = []
        for index, size in zip(indices, op.sizes(x, range(len(indices)))):
            shift = op.binary("mul", op.cast(op.compare("less_than", index, 0), size.dtype), size)
            wrapped.append(op.binary("add", op.cast(index, size.dtype), shift))
        coordinates = op.emit("stack", X=broadcast(op, wrapped), axis=-1)
    places = op.emit("gather_nd", X=_flat_indices(op, x), Index=coordinates)
    return _put(op, x, places, op.input("value"), op.attr("accumulate", False))


@translates()
def fold(op: Rewriter) -> Var:
    """Unfold the pixels' numbers, of which 0 is the padding, and add each value to its pixel."""
    x, (height, width) = op.input(), op.ints("output_sizes")
    numbers = op.scale(op.arange(op.constant(height * width, VarType.FP64)), 1, 1)
    windows = op.rest("dilations", "kernel_sizes", "paddings", "strides")
    places = op.emit("unfold", X=op.reshape(numbers, 1, 1, height, width), **windows)
    places = op.reshape(op.cast(places, VarType.INT64), -1, 1)
    planes = op.transpose(op.reshape(x, -1, *op.sizes(places, [0])), [1, 0])
    sizes = [op.constant(height * width + 1), *op.sizes(planes, [1])]
    zeros = op.emit("fill_constant", x.dtype, ShapeTensorList=sizes, shape=[-1, -1], dtype=x.dtype)
    sums = op.emit("scatter_nd_add", X=zeros, Index=places, Updates=planes)
    pixels = op.emit("slice", Input=sums, axes=[0], starts=[1], ends=[2**31 - 1])
    return op.reshape(op.transpose(pixels, [1, 0]), *op.sizes(x, [0]), -1, height, width)
