"""Checks an exported model in ONNX Runtime against refluid's own results."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from refluid.errors import EnforceNotMet, require
from refluid.export.onnx.examples import Example

# Floats may differ by this share of their own size, and by this share of the output's greatest.
_RELATIVE, _OF_GREATEST = 1e-3, 1e-4
_ONLY_FATAL = 4


def greatest_difference(
    model: bytes, names: Sequence[str], runs: Sequence[tuple[Example, list[np.ndarray]]]
) -> float:
    """Run each example, and raise an error unless the outputs are those that come with it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        results = [session.run(None, dict(example)) for example, _ in runs]
    except Exception as error:
        # ONNX Runtime's exceptions have no base of their own.
        reason = " ".join(str(error).split())[:400]
        raise EnforceNotMet(f"ONNX Runtime cannot run the exported model: {reason}") from None
    differences = [0.0]
    for index, name in enumerate(names):
        pairs = [(got[index], wanted[index]) for got, (_, wanted) in zip(results, runs)]
        require(
            any(np.isfinite(wanted).any() for _, wanted in pairs),
            f"the output {name!r} cannot be checked: no example gives it a finite number",
        )
        differences += (_difference(name, *pair) for pair in pairs)
    return max(differences)


def _difference(name: str, got: np.ndarray, wanted: np.ndarray) -> float:
    failure = f"ONNX Runtime disagrees with refluid on the output {name!r}"
    require(
        (got.dtype, got.shape) == (wanted.dtype, wanted.shape),
        f"{failure}: it is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}",
    )
    finite = np.isfinite(wanted)
    gap = float(np.abs(got[finite].astype(float) - wanted[finite]).max(initial=0))
    if wanted.dtype.kind == "f":
        margin = _OF_GREATEST * np.abs(wanted[finite]).max(initial=0) + 1e-7
        same = np.isclose(got, wanted, _RELATIVE, margin, equal_nan=True)
    else:
        same = got == wanted
    require(
        same.all(), f"{failure}: {(~same).sum()} of {same.size} values differ, by up to {gap:.3g}"
    )
    return gap
