"""Compares a graph's first replay with the plain run, from the same state and random numbers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from refluid.core.transfers import clone_all, copy_all
from refluid.core.values import Ragged

Run = Callable[[], list[Ragged]]
# As shares of what the step changes, and as multiples of what two plain runs differ by.
_TOLERANCE = 1e-3
_NOISE_TOLERANCE = 8


def run_and_compare(
    replay: Run, plain: Run, updated: Sequence[Tensor], device: torch.device
) -> tuple[list[Ragged], str | None]:
    """The results of the plain run, whose updates are those that stay, and the graph's fault."""
    try:
        before, random_state = clone_all(updated), torch.cuda.get_rng_state(device)
    except torch.OutOfMemoryError:
        return plain(), "there is no memory to check it in"

    def rewind() -> None:
        copy_all(updated, before)
        torch.cuda.set_rng_state(random_state, device)

    def outcome(results: list[Ragged]) -> list[Tensor]:
        return [*(rows.detach() for rows, _ in results), *updated]

    fault = None
    try:
        replayed = replay()
        actual = clone_all(outcome(replayed))
    except Exception as error:
        fault = f"its replay raised {type(error).__name__}: {error}"
    finally:
        rewind()
    results = plain()
    if fault:
        return results, fault
    if list(map(_type, replayed)) != list(map(_type, results)):
        return results, "its results have other shapes than the plain run's"
    expected = outcome(results)
    errors = list(map(_distance, actual, expected))
    starts = [*[None] * len(results), *before]
    allowed = list(map(_allowed_error, expected, starts))
    if not all(error <= limit for error, limit in zip(errors, allowed)):
        # Atomic additions come in any order, and Adam magnifies a gradient that is only rounding.
        copy_all(actual, expected)
        rewind()
        results = plain()
        noise = map(_distance, actual, outcome(results))
        allowed = [limit + _NOISE_TOLERANCE * each for limit, each in zip(allowed, noise)]
    agrees = all(error <= limit for error, limit in zip(errors, allowed))
    return results, None if agrees else "its numbers differ from the plain run's"


def _type(value: Ragged) -> object:
    return value.rows.dtype, value.rows.shape, value.lod


def _distance(first: Tensor, second: Tensor) -> float:
    """It is infinite if only one of the two has a NaN or an infinity somewhere."""
    same = (first == second) | (first.isnan() & second.isnan())
    if not first.is_floating_point():
        return float((~same).sum())
    gaps = (first - second).masked_fill_(same, 0).nan_to_num_(torch.inf, torch.inf, torch.inf)
    return _norm(gaps)


def _allowed_error(value: Tensor, start: Tensor | None) -> float:
    if not value.is_floating_point():
        return 0.0
    size = _norm(value.nan_to_num(0, 0, 0))
    change = size if start is None else _norm((value - start).nan_to_num_(0, 0, 0))
    return _TOLERANCE * change + torch.finfo(value.dtype).eps * size


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor, dtype=torch.float64))
