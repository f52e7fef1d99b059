"""The tensor functions of 1.8."""

from refluid.export.onnx.converters.registry import converts
from refluid.export.onnx.symbols import OnnxValue


@converts()
def addmm(addend: OnnxValue, x: OnnxValue, y: OnnxValue, *, alpha: float, beta: float) -> OnnxValue:
    return x @ y * alpha + addend * beta


@converts()
def bmm(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x @ y


@converts()
def minus(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x - y


@converts()
def log1p(x: OnnxValue) -> OnnxValue:
    """Dividing by what was really added to 1 makes up for the rounding of the sum."""
    total = x + 1
    return x.where(total.op("Equal", 1), total.op("Log") * (x / (total - 1)))


@converts()
def mish(x: OnnxValue, *, threshold: float) -> OnnxValue:
    softplus = x.op("Softplus")
    if 0 < threshold < 20:
        softplus = x.where(x > threshold, x.op("Exp").where(x < -threshold, softplus))
    return x * softplus.op("Tanh")


@converts()
def tril_triu(x: OnnxValue, *, diagonal: int, lower: bool) -> OnnxValue:
    return x.op("Trilu", x.builder.constant(diagonal, "int64"), upper=int(not lower))


@converts()
def index_sample(x: OnnxValue, index: OnnxValue) -> OnnxValue:
    return x.op("GatherElements", index, axis=1)
