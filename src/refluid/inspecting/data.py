"""A network or a file of weights as JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any

from refluid.inspecting.summary import ModelSummary, OpSummary, VarSummary
from refluid.inspecting.weights import WeightFile


def render_json(summary: ModelSummary, parameters: Sequence[VarSummary]) -> str:
    document = {
        "format": "program",
        "inputs": _variables(summary.inputs),
        "outputs": _variables(summary.outputs),
        "parameters": _variables(parameters),
        "prelude": list(map(_operator, summary.prelude)),
        "operators": list(map(_operator, summary.steps)),
    }
    return json.dumps(document, indent=2)


def render_weights_json(file: WeightFile) -> str:
    return json.dumps({"format": file.format, "parameters": _variables(file.parameters)}, indent=2)


def _variables(variables: Sequence[VarSummary]) -> list[dict[str, Any]]:
    return [
        {
            "name": var.name,
            "kind": var.spec.kind.name.lower(),
            "dtype": str(var.spec.dtype.numpy),
            "shape": var.spec.shape,
            "lod_level": var.spec.lod_level,
        }
        for var in variables
    ]


def _operator(step: OpSummary) -> dict[str, Any]:
    return {
        "type": step.type,
        "inputs": _variables(step.reads),
        "outputs": _variables(step.writes),
        "attributes": {name: _finite(value) for name, value in step.attrs.items()},
        "depth": step.depth,
    }


def _finite(value: Any) -> Any:
    """JSON has no number for an infinity or a NaN."""
    if isinstance(value, list):
        return list(map(_finite, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
