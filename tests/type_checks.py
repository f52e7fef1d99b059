"""A hook that holds each value of a running plan to the type that the compiler inferred."""

from torch import Tensor

from refluid.core.values import VAR_TYPES, Ragged
from refluid.ir import SymInt


class WrongType(BaseException):
    """Not an Exception, so that nothing on the way turns it into a user's error."""


def _tensors(slots, values):
    for slot, given in zip(slots, values):
        for value, each in zip(slot, given) if isinstance(slot, list) else [(slot, given)]:
            tensor = each.rows if isinstance(each, Ragged) else each
            if value and value.spec.shape and isinstance(tensor, Tensor):
                yield value, tensor


def check_types(node, call):
    def checked(*arguments):
        result = call(*arguments)
        results = result if len(node.outputs) > 1 else [result]
        sizes = {}
        for value, tensor in (*_tensors(node.inputs, arguments), *_tensors(node.outputs, results)):
            spec, shape = value.spec, list(tensor.shape)
            expected = [
                sizes.setdefault(size.name, actual) if isinstance(size, SymInt) else size
                for size, actual in zip(spec.shape, shape)
            ]
            if (expected, spec.rank, spec.dtype) != (shape, len(shape), VAR_TYPES[tensor.dtype]):
                raise WrongType(f"{node.type}: {value.name} is {tensor.dtype}{shape}, not {spec}")
        return result

    return checked
