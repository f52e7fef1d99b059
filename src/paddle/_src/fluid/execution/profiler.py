"""Finds where a program spends its time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from refluid.compiler.graph import Node
from refluid.runtime.debug.hooks import switch_hook
from refluid.runtime.debug.profiling import SORT_KEYS, Profile

__all__ = ["cuda_profiler", "profiler", "reset_profiler", "start_profiler", "stop_profiler"]

_running: Profile | None = None


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Time every operator until `stop_profiler`. "GPU" and "All" wait for each one's GPU work.

    Every `tracer_option` gives the same report.
    """
    global _running
    _require_one_of("state", state, ("CPU", "GPU", "All"))
    _require_one_of("tracer_option", tracer_option, ("Default", "OpDetail", "AllOpDetail"))
    if _running is None:
        _running = Profile(wait_for_gpu=state != "CPU")
        switch_hook(_running, on=True)


def reset_profiler() -> None:
    """Forget the times so far, such as those of a first, slower step."""
    if _running:
        _running.reset()


def stop_profiler(sorted_key: str | None = None, profile_path: str = "/tmp/profile") -> None:
    """Print the time of each kind of operator, and write a Chrome trace to `profile_path`."""
    global _running
    _check_sorted_key(sorted_key)
    profile, _running = _running, None
    if profile:
        switch_hook(profile, on=False)
        print(profile.table(None if sorted_key == "default" else sorted_key))
        try:
            Path(profile_path).write_text(profile.chrome_trace())
        except OSError as error:
            # A training run should not end for want of its trace.
            warnings.warn(f"the trace was not written: {error}", stacklevel=2)


@contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str = "/tmp/profile",
    tracer_option: str = "Default",
) -> Iterator[None]:
    """`start_profiler` and `stop_profiler` around a `with`."""
    _check_sorted_key(sorted_key)
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)


@contextmanager
def cuda_profiler(
    output_file: str, output_mode: str | None = None, config: Sequence[str] | None = None
) -> Iterator[None]:
    """Mark a range for `nsys profile --capture-range=cudaProfilerApi`, with operators by name.

    The tool chooses what to record and where, so the arguments have no effect.
    """
    _require_one_of("output_mode", output_mode, (None, "kvp", "csv"))
    if not torch.cuda.is_available():
        warnings.warn("cuda_profiler records nothing without a GPU: use profiler", stacklevel=3)
        yield
        return
    switch_hook(_named_for_nvidia, on=True)
    try:
        with torch.cuda.profiler.profile():
            yield
    finally:
        switch_hook(_named_for_nvidia, on=False)


def _named_for_nvidia(node: Node, call: Callable[..., Any]) -> Callable[..., Any]:
    def named(*arguments: Any) -> Any:
        with torch.cuda.nvtx.range(node.type):
            return call(*arguments)

    return named


def _check_sorted_key(sorted_key: str | None) -> None:
    _require_one_of("sorted_key", sorted_key, (None, "default", *SORT_KEYS))


def _require_one_of(name: str, value: Any, options: Sequence[Any]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
