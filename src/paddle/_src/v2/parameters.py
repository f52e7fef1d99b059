"""The values of a network's parameters, and their tar files."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from os import PathLike
from typing import IO, Any

import numpy as np
import torch

from paddle._src.fluid.framework.error_context import call_site_level
from paddle._src.v2.topology import Topology
from paddle._src.v2.weights import Weight
from refluid.core.sparse import SparseRows
from refluid.errors import FormatError, near_match
from refluid.formats import v2_tar
from refluid.formats.schema import parse_message
from refluid.runtime import LoDTensor, Scope

__all__ = ["Parameters", "create"]


def create(layers: Any) -> Parameters:
    """The `Parameters` that `layers`, one or a list, depend on, at their first values.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> paddle.parameters.create(layer.fc(x, 3, name="out")).keys()
    ['_out.w0', '_out.wbias']
    """
    parameters = Parameters()
    parameters.add_missing(Topology(layers).weights.values())
    return parameters


class Parameters:
    """Arrays by name. A trainer updates them in place, and an inference reads them as they are.

    >>> x = layer.data("x", data_type.dense_vector(8))
    >>> parameters = paddle.parameters.create(layer.fc(x, 3, name="out"))
    >>> parameters.set("_out.wbias", [1, 2, 3])
    >>> with open("model.tar", "wb") as file:
    ...     parameters.to_tar(file)
    >>> with open("model.tar", "rb") as file:
    ...     paddle.parameters.Parameters.from_tar(file).get("_out.wbias")
    array([[1., 2., 3.]], dtype=float32)
    """

    _is_loaded = False

    def __init__(self) -> None:
        self._scope = Scope()
        self._configs: dict[str, bytes] = {}
        self._dims: dict[str, tuple[int, ...]] = {}
        # The last batch's gradients. None until a trainer is attached.
        self.gradients: dict[str, torch.Tensor | SparseRows] | None = None
        # Held while a trainer or a load writes, so that a save in another thread sees one step.
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    def keys(self) -> list[str]:
        """The names of the parameters."""
        return list(self._configs)

    names = keys

    def has_key(self, key: str) -> bool:
        return key in self._configs

    __contains__ = has_key

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self._configs)

    @property
    def __param_conf__(self) -> dict[str, Any]:
        """Copies of the ParameterConfig messages, from which programs log the first values."""
        return {
            name: parse_message("ParameterConfig", config, name)
            for name, config in self._configs.items()
        }

    def get_shape(self, key: str) -> tuple[int, ...]:
        """The shape that the parameter has in a tar."""
        self._variable(key)
        return self._dims[key]

    def get(self, parameter_name: str) -> np.ndarray:
        """A copy of the values. It is flat once a trainer has these parameters."""
        values = np.array(self._variable(parameter_name))
        return values.reshape(self._dims[parameter_name] if self.gradients is None else -1)

    __getitem__ = get

    def set(self, parameter_name: str, value: Any) -> None:
        """Copy in an array that has the right number of values."""
        variable, array = self._variable(parameter_name), np.asarray(value, np.float32)
        self._check_size(parameter_name, array.shape)
        variable.set(array)

    __setitem__ = set

    def get_grad(self, key: str) -> np.ndarray:
        """The flat gradient of the last batch's summed cost."""
        self._variable(key)
        if self.gradients is None:
            raise ValueError("there are no gradients without a trainer")
        gradient = self.gradients.get(key)
        if gradient is None:
            return np.zeros(math.prod(self._dims[key]), np.float32)
        dense = gradient.dense() if isinstance(gradient, SparseRows) else gradient
        return dense.numpy(force=True).flatten()

    def serialize(self, name: str, f: IO[Any]) -> None:
        """Write one parameter, after a header of 16 bytes."""
        _binary(f).write(v2_tar.encode_values(self.get(name)))

    def deserialize(self, name: str, f: IO[Any]) -> None:
        """Read one parameter from the rest of a file."""
        self.set(name, v2_tar.decode_values(_binary(f).read(), f"the parameter {name!r}"))

    def to_tar(self, f: IO[Any]) -> None:
        """Write all parameters to an open file."""
        self.write_with(f, dict)

    def write_with(self, f: IO[Any], replacements: Callable[[], Mapping[str, np.ndarray]]) -> None:
        """`to_tar`, with other values for some parameters, all taken at one moment."""
        with self.lock:
            given = {name: values.copy() for name, values in replacements().items()}
            members = [
                v2_tar.Parameter(name, given[name] if name in given else self.get(name), config)
                for name, config in self._configs.items()
            ]
        v2_tar.write_tar(_binary(f), members)

    @staticmethod
    def from_tar(f: Any) -> Parameters:
        """Read all parameters from an open file."""
        parameters = Parameters()
        for name, values, config in _read(f).values():
            parameters._add(name, values.shape, config, values)
        parameters._is_loaded = True
        return parameters

    def init_from_tar(self, f: IO[Any], exclude_params: Collection[str] = ()) -> None:
        """Take a file's values for the parameters that it has too. If one misfits, take none.

        It warns of parameters that are neither in the file nor excluded.
        """
        stored, wanted = _read(f), [name for name in self if name not in exclude_params]
        taken = [stored[name] for name in wanted if name in stored]
        for name, values, _ in taken:
            if values.shape != self._dims[name]:
                raise FormatError(
                    f"the parameter {name!r} has the shape {self._dims[name]}, "
                    f"but {values.shape} in the file"
                )
        _warn_of_missing([name for name in wanted if name not in stored])
        with self.lock:
            for name, values, _ in taken:
                self.set(name, values)

    def add_missing(self, weights: Iterable[Weight]) -> None:
        """Draw first values for those of a network's parameters that are not here yet."""
        missing = [weight for weight in weights if weight.name not in self]
        if self._is_loaded:
            _warn_of_missing([weight.name for weight in missing])
        for weight in missing:
            self._add(weight.name, weight.dims or (1, weight.size), weight.config(), weight.draw())

    def scope_for(self, shapes: Mapping[str, tuple[int, ...]], device: torch.device) -> Scope:
        """The scope of the values, with those that a program reads in its shapes on its device."""
        for name, shape in shapes.items():
            variable = self._variable(name)
            tensor = variable.value.rows
            if tensor.shape != shape or tensor.device != device:
                self._check_size(name, shape)
                variable.assign(tensor.detach().reshape(shape).to(device))
        return self._scope

    def _add(self, name: str, dims: tuple[int, ...], config: bytes, values: np.ndarray) -> None:
        self._configs[name], self._dims[name] = config, dims
        self._scope.var(name)
        self.set(name, values)

    def _variable(self, name: str) -> LoDTensor:
        if name not in self._configs:
            raise ValueError(f"there is no parameter {name!r}.{near_match(name, self._configs)}")
        return self._scope.variables[name]

    def _check_size(self, name: str, shape: tuple[int, ...]) -> None:
        if math.prod(shape) != math.prod(self._dims[name]):
            raise ValueError(
                f"the parameter {name!r} has the shape {self._dims[name]}, "
                f"which does not fit {tuple(shape)}"
            )


def _warn_of_missing(names: list[str]) -> None:
    """A tar has no end mark, so this is the only sign of one cut between two parameters."""
    if names:
        listed = ", ".join(names[:5]) + (", ..." if names[5:] else "")
        message = f"{len(names)} of the network's parameters were not in the tar: {listed}"
        warnings.warn(message, stacklevel=call_site_level())


def _binary(file: IO[Any]) -> IO[bytes]:
    """Python 2 programs open these files as text."""
    if isinstance(file, str | bytes | PathLike):
        raise TypeError(f"parameters go to and from an open file, not the path {file!r}")
    return getattr(file, "buffer", file)


def _read(file: IO[Any]) -> dict[str, v2_tar.Parameter]:
    return v2_tar.read_tar(_binary(file), str(getattr(file, "name", "the file")))
