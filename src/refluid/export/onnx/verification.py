"""Checks an exported model in ONNX Runtime against refluid's own results."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from refluid.errors import EnforceNotMet, require
from refluid.export.onnx.examples import Example

# The absolute tolerance scales with the largest value of the output.
_RTOL, _ATOL_PER_MAX = 1e-3, 1e-4
_LOG_FATAL = 4


def verify_outputs(
    model: bytes, names: Sequence[str], runs: Sequence[tuple[Example, list[np.ndarray]]]
) -> float:
    """Run each example, and raise an error unless the outputs are those that come with it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_FATAL
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        results = [session.run(None, dict(example)) for example, _ in runs]
    except Exception as error:
        # ONNX Runtime's exceptions have no base of their own.
        reason = " ".join(str(error).split())[:400]
        raise EnforceNotMet(f"ONNX Runtime cannot run the exported model: {reason}") from None
    differences = [0.0]
    for index, name in enumerate(names):
        pairs = [(actual[index], expected[index]) for actual, (_, expected) in zip(results, runs)]
        require(
            any(np.isfinite(expected).any() for _, expected in pairs),
            f"the output {name!r} cannot be checked: no example gives it a finite number",
        )
        differences += (_assert_close(name, *pair) for pair in pairs)
    return max(differences)


def _assert_close(name: str, actual: np.ndarray, expected: np.ndarray) -> float:
    failure = f"ONNX Runtime disagrees with refluid on the output {name!r}"
    require(
        (actual.dtype, actual.shape) == (expected.dtype, expected.shape),
        f"{failure}: it is {actual.dtype}{list(actual.shape)}, "
        f"not {expected.dtype}{list(expected.shape)}",
    )
    finite = np.isfinite(expected)
    max_error = float(np.abs(actual[finite].astype(float) - expected[finite]).max(initial=0))
    if expected.dtype.kind == "f":
        atol = _ATOL_PER_MAX * np.abs(expected[finite]).max(initial=0) + 1e-7
        same = np.isclose(actual, expected, _RTOL, atol, equal_nan=True)
    else:
        same = actual == expected
    require(
        same.all(),
        f"{failure}: {(~same).sum()} of {same.size} values differ, by up to {max_error:.3g}",
    )
    return max_error
