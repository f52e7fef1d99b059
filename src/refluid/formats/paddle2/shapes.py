"""Rules for operators that make tensors, or put the same values on other axes."""

from functools import reduce

from refluid.formats.paddle2.rewriter import Results, Rewriter, Var, axis_in, refuse_if, translates
from refluid.ir import VarType

_VALUE_LISTS = ["values", *(f"{of}_values" for of in ("bool", "int32", "int64"))]
_VALUE_LISTS += [f"fp{bits}_values" for bits in (16, 32, 64)]


def listed_values(op: Rewriter) -> Var:
    """The tensor that an operator spells out in its attributes."""
    values = [value for name in _VALUE_LISTS for value in op.attr(name, list[float]())]
    return op.literal(values, op.ints("shape"), VarType(op.attr("dtype", 5)))


translates("assign_value")(listed_values)


@translates("fill_constant", "gaussian_random", "randint", "uniform_random")
def _creation(op: Rewriter) -> None:
    if not op.attrs.get("shape") and not op.has("ShapeTensor", "ShapeTensorList"):
        op.attrs["shape"] = [1]


@translates()
def empty(op: Rewriter) -> None:
    op.desc.type = "fill_constant"
    _creation(op)


@translates()
def linspace(op: Rewriter) -> Var:
    dtype = VarType(op.attr("dtype", 5))
    wide = dtype if dtype.is_floating else VarType.FP64
    start, stop = (op.cast(op.cast(op.input(slot), dtype), wide) for slot in ("Start", "Stop"))
    return op.cast(op.emit("linspace", Start=start, Stop=stop, Num=op.input("Num")), dtype)


@translates()
def share_data(op: Rewriter) -> Var:
    return op.input()


@translates("shape")
def _shape(op: Rewriter) -> Results:
    x = op.peek("Input")
    refuse_if(op.spec(x.name).kind is VarType.LOD_TENSOR_ARRAY, "of an array")
    if x.rank:
        return None
    op.input("Input")
    return op.constant(0, size=0)


@translates()
def reshape2(op: Rewriter) -> None:
    if not op.declared().rank and not op.attrs.get("shape") and not op.has("ShapeTensor"):
        refuse_if(op.has("Shape") and op.peek("Shape").shape != (0,), "to an unknown rank")
        op.inputs("Shape")
        op.attrs["shape"] = [1]


@translates()
def transpose2(op: Rewriter) -> None:
    op.attrs["axis"] = op.ints("axis") or [0]


@translates()
def unsqueeze2(op: Rewriter) -> Results:
    if op.peek().rank:
        return None
    op.ints("axes"), op.inputs("AxesTensor"), op.inputs("AxesTensorList")
    return op.reshape(op.input(), *[1] * op.declared().rank)


@translates()
def squeeze2(op: Rewriter) -> Results:
    """An axis whose size is not 1 stays."""
    shape, axes = op.peek().shape or (1,), op.ints("axes")
    op.attrs["axes"] = [axis for axis in axes if shape[axis] in (1, -1)]
    if op.attrs["axes"] or not axes:
        return None
    op.ints("axes")
    return op.input()


@translates()
def flatten_contiguous_range(op: Rewriter) -> Var:
    x = op.input()
    start, stop = (axis_in(op.attr(name, 1), x.rank) for name in ("start_axis", "stop_axis"))
    if start == stop:
        return x
    if stop == x.rank - 1:
        return op.emit("flatten2", X=x, axis=1) if start == 1 else op.reshape(x, *[0] * start, -1)
    sizes = op.sizes(x, [*range(start), *range(stop + 1, x.rank)])
    return op.reshape(x, *sizes[:start], -1, *sizes[start:])


@translates()
def stack(op: Rewriter) -> Results:
    if op.peek().rank:
        return None
    return op.emit("concat", X=op.inputs("X"), axis=axis_in(op.attr("axis", 0), 1))


@translates()
def unbind(op: Rewriter) -> Results:
    x = op.input()
    parts = [op.temporary(x.dtype) for _ in op.desc.outputs["Out"]]
    op.append("unstack", {"Y": parts}, X=x, axis=op.attr("axis", 0), num=len(parts))
    return {"Out": parts}


@translates()
def tensor_array_to_tensor(op: Rewriter) -> None:
    if not op.peek().rank:
        op.attrs.update(use_stack=False, axis=0)


@translates()
def read_from_array(op: Rewriter) -> None:
    op.inputs("X_W")


@translates()
def tile(op: Rewriter) -> Var:
    x, times, whole = op.input(), op.ints("repeat_times"), op.optional("RepeatTimes")
    parts = op.inputs("repeat_times_tensor")
    rank = max(op.declared().rank, 1)
    if added := rank - max(x.rank, 1):
        x = op.emit("unsqueeze2", X=x, axes=list(range(added)))
    if whole:
        count = max(whole.shape, default=1)
        refuse_if(count < 0, "with an unknown number of repeats")
        if count < rank:
            whole = op.emit("concat", X=[op.constant(1, whole.dtype, rank - count), whole])
        return op.emit("expand", X=x, ExpandTimes=whole)
    missing = rank - len(parts or times)
    parts = parts and [op.constant(1) for _ in range(missing)] + parts
    times = [1] * (rank - len(times)) + times if times or not parts else []
    return op.emit("expand", X=x, expand_times_tensor=parts, expand_times=times)


@translates()
def expand_as_v2(op: Rewriter) -> Var:
    x, like, shape = op.input(), op.optional("Y"), op.ints("target_shape")
    if like:
        return op.emit("expand_v2", X=x, Shape=op.shape(like))
    return op.emit("expand_v2", X=x, shape=shape)


@translates()
def flip(op: Rewriter) -> Var:
    x, axes = op.input(), op.ints("axis") + op.ints("dims")
    return op.emit("reverse", X=x, axis=axes) if axes else x


@translates()
def roll(op: Rewriter) -> Var:
    x, shifts, axes = op.input(), op.ints("shifts"), op.ints("axis") + op.ints("dims")
    if axes:
        return op.emit("roll", X=x, shifts=shifts, dims=axes)
    rolled = op.emit("roll", X=op.reshape(x, -1), shifts=shifts, dims=[0])
    return op.emit("reshape2", X=rolled, Shape=op.shape(x))


def broadcast(op: Rewriter, tensors: list[Var]) -> list[Var]:
    zeros = (op.emit("fill_any_like", VarType.INT32, X=x, dtype=VarType.INT32) for x in tensors)
    shape = op.shape(reduce(lambda total, each: op.binary("add", total, each), zeros))
    return [op.emit("expand_v2", X=x, Shape=shape) for x in tensors]


@translates()
def broadcast_tensors(op: Rewriter) -> Results:
    return {"Out": broadcast(op, op.inputs("X"))}
