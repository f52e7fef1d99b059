"""A model's weights in the safetensors format."""

from refluid.errors import require
from refluid.export.extras import require_installed
from refluid.runtime.inference_model import InferenceModel


def to_safetensors(model: InferenceModel) -> bytes:
    """Every saved variable under its own name, laid out as Fluid has it."""
    require_installed("safetensors")
    from safetensors.numpy import save

    require("__metadata__" not in model.tensors, "safetensors reserves the name '__metadata__'")
    return save({name: array for name, (array, _) in model.tensors.items()})
