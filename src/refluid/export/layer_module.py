"""A layer of dygraph mode as a trainable `torch.nn.Module`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from refluid.errors import Unsupported, require
from refluid.export.autograd_modes import autograd_modes, is_recorded, uncast

# The parameters that layers update themselves.
_STATISTICS = ("_mean", "_variance", "weight_u", "weight_v")


@runtime_checkable
class EagerLayer(Protocol):
    """What a module needs of a layer."""

    training: bool
    _parameters: Mapping[str, Any]
    _sub_layers: Mapping[str, Any]

    def _call_on_tensors(
        self,
        tensors: Mapping[str, Tensor],
        training: Mapping[str, bool],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any: ...


class LayerModule(nn.Module):
    """Has a submodule for each sublayer, and parameters that share the memory of the layer's."""

    def __init__(self, layer: EagerLayer) -> None:
        super().__init__()
        self._fluid_layer = layer
        _mirror(layer, self, {})

    @torch.compiler.disable(reason="a refluid layer calls its own kernels")
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the layer, with tensors in place of variables."""
        if is_recorded():
            raise Unsupported(
                "a trace or an export would fix what the layer's Python decides: "
                "save it with @declarative or TracedLayer, and give to_torch the folder"
            )
        modules = dict(self.named_modules(remove_duplicate=False))
        if torch._C._are_functorch_transforms_active():
            for path, module in modules.items():
                if module.training and module._buffers:
                    raise Unsupported(
                        f"the module updates the statistics of {path!r}, which a transform "
                        "would lose: call eval() first"
                    )
        tensors = dict(self.named_buffers(remove_duplicate=False))
        tensors.update(self.named_parameters(remove_duplicate=False))
        training = {path: module.training for path, module in modules.items()}
        args = tuple(uncast(self, each) if isinstance(each, Tensor) else each for each in args)
        kwargs = {k: uncast(self, v) if isinstance(v, Tensor) else v for k, v in kwargs.items()}
        with autograd_modes():
            return self._fluid_layer._call_on_tensors(tensors, training, args, kwargs)


def _mirror(layer: EagerLayer, module: nn.Module, made: dict[int, Any]) -> None:
    """What layers share, modules share."""
    module.training = layer.training
    for name, parameter in layer._parameters.items():
        if parameter is not None:
            require(
                isinstance(getattr(parameter, "rows", None), Tensor), "make the layer in a guard"
            )
            value, (owner, last) = parameter.rows.detach(), _place(module, name)
            if not value.is_floating_point() or (name in _STATISTICS and parameter.stop_gradient):
                owner.register_buffer(last, made.setdefault(id(parameter), value))
            else:
                new = nn.Parameter(value, parameter.trainable and not parameter.stop_gradient)
                owner.register_parameter(last, made.setdefault(id(parameter), new))
    for name, sublayer in layer._sub_layers.items():
        if sublayer is not None:
            if id(sublayer) not in made:
                _mirror(sublayer, made.setdefault(id(sublayer), nn.Module()), made)
            owner, last = _place(module, name)
            owner._modules[last] = made[id(sublayer)]


def _place(module: nn.Module, name: str) -> tuple[nn.Module, str]:
    """A name with dots becomes a path, as torch demands."""
    *steps, last = name.split(".")
    for step in steps:
        module = module._modules.setdefault(step, nn.Module())  # type: ignore[assignment]
    return module, last
