"""Times each operator of every plan, and its share of the backward pass."""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from refluid.compiler.graph import Node
from refluid.ops.autodiff.tape import run_tape
from refluid.runtime.debug.hooks import new_grad_fns

SORT_KEYS = ("calls", "total", "min", "max", "ave")
# The trace stops here, where viewers give up. The table goes on counting.
MAX_TRACE_SPANS = 1_000_000


@dataclass
class Timing:
    """The calls of one kind of operator, in milliseconds."""

    calls: int = 0
    total: float = 0.0
    min: float = float("inf")
    max: float = 0.0

    @property
    def ave(self) -> float:
        return self.total / self.calls

    def add(self, duration: float) -> None:
        self.calls += 1
        self.total += duration
        self.min, self.max = min(self.min, duration), max(self.max, duration)


class Span(NamedTuple):
    name: str
    origin: str
    thread: int
    start_ns: int
    end_ns: int


class Profile:
    """A `Hook` that keeps what it measures. `wait_for_gpu` makes times include a GPU's work."""

    def __init__(self, wait_for_gpu: bool = False) -> None:
        self._wait_for_gpu = wait_for_gpu
        self._lock = threading.Lock()
        # For each thread, when its backward pass reached each tape entry, and that entry's node.
        self._arrivals: dict[int, list[tuple[Node, int]]] = defaultdict(list)
        self.reset()

    def reset(self) -> None:
        """Forget what has been measured."""
        self.timings: dict[str, Timing] = defaultdict(Timing)
        self.spans: list[Span] = []

    def __call__(self, node: Node, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            arrivals = self._arrivals[threading.get_ident()]
            arrivals[:] = [(node, self._now())]
            result = call(*arguments)
            end = self._now()
            firsts = [next(run) for _, run in groupby(arrivals, key=lambda arrival: arrival[0])]
            for (owner, start), (_, stop) in pairwise([*firsts, (node, end)]):
                self._record(owner, "" if owner is node else "_grad", start, stop)
            for grad_fn in new_grad_fns(result, self):
                grad_fn.register_prehook(lambda _: arrivals.append((node, self._now())))
            return result

        return timed

    def _now(self) -> int:
        if self._wait_for_gpu and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter_ns()

    def _record(self, node: Node, suffix: str, start: int, end: int) -> None:
        name = ("backward" if node.op is run_tape else node.type) + suffix
        origin = (node.source and node.source.origin) or ""
        with self._lock:
            self.timings[name].add((end - start) / 1e6)
            if len(self.spans) < MAX_TRACE_SPANS:
                self.spans.append(Span(name, origin, threading.get_native_id(), start, end))

    def table(self, sort_key: str | None = None) -> str:
        """A row for each kind of operator, by falling `sort_key` or in order of first use."""
        with self._lock:
            rows = list(self.timings.items())
        if sort_key:
            rows.sort(key=lambda row: getattr(row[1], sort_key), reverse=True)
        whole = sum(timing.total for _, timing in rows)
        width = max((len(name) for name, _ in rows), default=0) + 8
        headings = "".join(f"{each:>12}" for each in ("Total", "Min.", "Max.", "Ave.", "Ratio."))
        lines = [
            f"Profiling Report: {whole:.3f} ms in operators. Times are in ms.",
            f"{'Event':<{width}}{'Calls':>8}{headings}",
        ]
        for name, timing in rows:
            figures = *attrgetter("total", "min", "max", "ave")(timing), timing.total / (whole or 1)
            cells = "".join(f"{figure:12.4f}" for figure in figures)
            lines.append(f"{name:<{width}}{timing.calls:8}{cells}")
        if sum(timing.calls for _, timing in rows) > MAX_TRACE_SPANS:
            lines.append(f"The trace holds only the first {MAX_TRACE_SPANS} calls.")
        return "\n".join(lines)

    def chrome_trace(self) -> str:
        """The calls on a timeline, as JSON for Perfetto or chrome://tracing."""
        first = min((span.start_ns for span in self.spans), default=0)
        events = [
            {
                "name": span.name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": span.thread,
                "ts": (span.start_ns - first) / 1e3,
                "dur": (span.end_ns - span.start_ns) / 1e3,
                "args": {"built at": span.origin},
            }
            for span in self.spans
        ]
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
