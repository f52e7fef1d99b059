"""Rules for convolutions, pooling, norms and resizing."""

from collections.abc import Callable

from refluid.formats.paddle2.rewriter import Results, Rewriter, Var, refuse_if, translates
from refluid.ir import VarType

_FIRST, _LAST = ("NCW", "NCL", "NCHW", "NCDHW", "AnyLayout"), ("NWC", "NLC", "NHWC", "NDHWC")


def _channels_last(op: Rewriter, name: str = "data_format") -> bool:
    layout = op.attr(name, "NCHW")
    refuse_if(layout not in _FIRST + _LAST, f"with the layout {layout!r:.40}")
    return layout in _LAST


def _in_layout(op: Rewriter, last: bool, apply: Callable[[Var], Var]) -> Var:
    """Apply to X what takes the channels first."""
    x = op.input()
    if not last:
        return apply(x)
    out = apply(op.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)]))
    return op.transpose(out, [0, *range(2, x.rank), 1])


@translates("pixel_shuffle", "prelu", "temporal_shift", "unpool")
def _gained_a_layout(op: Rewriter) -> Results:
    last = _channels_last(op)
    if op.type == "unpool":
        _natural_output_size(op, last)
    if not last or op.attrs.get("mode") in ("all", "element"):
        return None

    def apply(x: Var) -> Var:
        op.set_input("X", x)
        return op.keep()

    return _in_layout(op, last, apply)


def _natural_output_size(op: Rewriter, last: bool) -> None:
    wanted = op.ints("output_size")
    axes = zip(op.peek().shape[2:], *(op.attrs[name] for name in ("ksize", "strides", "paddings")))
    natural = [(int(size) - 1) * int(s) - 2 * int(pad) + int(k) for size, k, s, pad in axes]
    refuse_if(last or (any(wanted) and wanted != natural), "with an output_size or NHWC")


@translates()
def channel_shuffle(op: Rewriter) -> Var:
    groups = op.attr("groups", 1)
    return _in_layout(
        op, _channels_last(op), lambda x: op.emit("shuffle_channel", X=x, group=groups)
    )


@translates()
def pixel_unshuffle(op: Rewriter) -> Var:
    factor = op.attr("downscale_factor", 1)

    def apply(x: Var) -> Var:
        height, width = (op.binary("div", size, factor) for size in op.sizes(x, [2, 3]))
        squares = op.reshape(x, 0, -1, height, factor, width, factor)
        return op.reshape(op.transpose(squares, [0, 1, 3, 5, 2, 4]), 0, -1, height, width)

    return _in_layout(op, _channels_last(op), apply)


def _padding_pairs(op: Rewriter, axes: int) -> list[int]:
    """Take out the padding, as a size before and a size after each axis."""
    paddings = op.ints("paddings")
    if op.attr("padding_algorithm", "EXPLICIT") == "VALID":
        return [0] * (2 * axes)
    return paddings if len(paddings) > axes else [size for size in paddings for _ in range(2)]


@translates("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose")
def _conv_transpose(op: Rewriter) -> None:
    """`output_padding` gives back some of what the padding cuts off the far end."""
    extra = op.ints("output_padding")
    if not any(extra) or op.attrs.get("output_size"):
        return
    refuse_if(op.attrs.get("padding_algorithm") == "SAME", "with SAME and output_padding")
    paddings = _padding_pairs(op, len(extra))
    paddings[1::2] = [after - more for after, more in zip(paddings[1::2], extra, strict=True)]
    op.attrs["paddings"] = paddings


@translates("pool2d", "pool3d")
def _pool(op: Rewriter) -> None:
    """An average that counts padding counts only as much after an axis as there is before it."""
    attrs, x = op.attrs, op.peek()
    if attrs.get("pooling_type") != "avg" or attrs.get("exclusive", True):
        return
    if attrs.get("adaptive") or attrs.get("global_pooling"):
        return
    last, same = attrs.get("data_format") in _LAST, attrs.get("padding_algorithm") == "SAME"
    paddings = _padding_pairs(op, x.rank - 2)
    if same:
        paddings = []
        sizes = x.shape[1:-1] if last else x.shape[2:]
        for size, width, stride in zip(sizes, attrs["ksize"], attrs["strides"]):
            refuse_if(size < 0 and stride > 1, "with SAME, counted padding and unknown sizes")
            total = max(width - (size - 1) % stride - 1, 0)
            paddings += total // 2, total - total // 2
    pairs = list(zip(paddings[::2], paddings[1::2]))
    if not attrs.get("ceil_mode") and all(after <= before for before, after in pairs):
        attrs["paddings"] = paddings
        return
    refuse_if(any(after < before for before, after in pairs), "with less padding after than before")
    counted = [before for before, _ in pairs for _ in range(2)]
    if any(counted):
        sides = [0, 0, *counted, 0, 0] if last else [0, 0, 0, 0, *counted]
        op.set_input("X", op.emit("pad", X=op.input(), paddings=sides))
    attrs.update(exclusive=True, paddings=[a - b for a, b in zip(paddings, counted)])


@translates("batch_norm", "instance_norm", "sync_batch_norm")
def _norm(op: Rewriter) -> None:
    """The scale and the bias became optional."""
    op.desc.type = op.type.removeprefix("sync_")
    x = op.peek()
    for slot, value in (("Scale", 1), ("Bias", 0)):
        if not op.has(slot):
            channels = x.shape[-1 if op.attrs.get("data_layout") in _LAST else 1]
            refuse_if(channels < 0, "with an unknown number of channels")
            op.set_input(slot, op.constant(value, x.dtype, channels))


@translates(
    *(f"{how}_interp_v2" for how in ["bicubic", "bilinear", "linear", "nearest", "trilinear"])
)
def _interpolate(op: Rewriter) -> Var:
    """Pixels are 1 / scale apart, where Fluid's follow from the rounded size."""
    rank, method = op.peek().rank, op.attr("interp_method", "bilinear")
    last, scale = _channels_last(op, "data_layout"), op.attr("scale", list[float]())
    sizes = [op.attr(name, -1) for name in ("out_d", "out_h", "out_w")][2 - rank :]
    given = {slot: op.inputs(slot) for slot in ("OutSize", "SizeTensor", "Scale")}
    common = given | op.rest("align_corners", "align_mode")
    scale = [] if given["SizeTensor"] else [float(each) for each in scale if each > 0]
    same_steps = not scale or (len(set(scale)) == 1 and scale[0].is_integer())
    if same_steps and rank == 4 and method in ("bilinear", "nearest") and not given["Scale"]:
        return op.emit(
            f"{method}_interp",
            X=op.input(),
            out_h=sizes[0],
            out_w=sizes[1],
            scale=scale[0] if scale else 0.0,
            interp_method=method,
            data_layout="NHWC" if last else "NCHW",
            **common,
        )
    kind = {"bicubic": "cubic", "nearest": "nearest"}.get(method, "linear")
    return _in_layout(
        op,
        last,
        lambda x: op.emit("resample", X=x, sizes=sizes, scale=scale, method=kind, **common),
    )


@translates()
def grid_sampler(op: Rewriter) -> Var:
    options = op.rest("align_corners", "mode", "padding_mode")
    return op.emit("grid_sample", X=op.input(), Grid=op.input("Grid"), **options)


@translates()
def affine_grid(op: Rewriter) -> None:
    """Without `align_corners`, the outermost coordinates are 1 - 1 / size."""
    if op.attr("align_corners", True):
        return
    theta, listed = op.input("Theta"), op.attrs.get("output_shape")
    shape = op.literal(listed, [4], VarType.INT32) if listed else op.peek("OutputShape")
    sizes = op.emit("gather", X=shape, Index=op.literal([3, 2], [2], VarType.INT32))
    reach = op.scale(op.emit("reciprocal", X=op.cast(sizes, theta.dtype)), -1, 1)
    columns = op.emit("concat", X=[reach, op.constant(1, theta.dtype)])
    op.set_input("Theta", op.binary("mul", theta, columns))


@translates()
def rnn(op: Rewriter) -> None:
    dropout, _ = op.attr("dropout_prob", 0.0), op.attr("seed", 0)
    refuse_if(dropout and not op.attr("is_test", False), "with dropout in training mode")
    op.attr("input_size", 0)
