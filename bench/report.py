"""Turn what compare.py printed into the Markdown table and the chart of docs/performance.md."""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

RUNTIMES = {
    "ours": "refluid",
    "original": "Fluid 1.8.5",
    "pytorch": "PyTorch",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}
RUN = re.compile(r"(\w+) (\S+) ms (\d+) MB")
FASTER, SLOWER = "#3b6ea5", "#d9731a"


class Result(NamedTuple):
    workload: str
    ms: dict[str, float]
    mb: dict[str, int]

    @property
    def fastest_peer(self):
        return min(self.ms.keys() - {"ours"}, key=self.ms.get)

    @property
    def ratio(self):
        return self.ms[self.fastest_peer] / self.ms["ours"]


def parse(line):
    runs = RUN.findall(line)
    ms, mb = {name: float(ms) for name, ms, _ in runs}, {name: int(mb) for name, _, mb in runs}
    # Skipping a failed workload would hide it from the table.
    if not {"ours", "pytorch"} <= ms.keys() or "differ" in line:
        sys.exit(f"not the line of a workload that ran correctly: {line}")
    return Result(line.split()[0], ms, mb)


def table(results):
    runtimes = [name for name in RUNTIMES if any(name in result.ms for result in results)]
    head = ["workload", *map(RUNTIMES.get, runtimes), "over the fastest", "peak MB, and PyTorch's"]
    rows = [head, ["---"] + ["---:"] * (len(head) - 1)]
    for result in results:
        # Three digits, without an exponent.
        times = {name: f"{float(f'{ms:.3g}'):g}" for name, ms in result.ms.items()}
        cells = [times.get(name, "") for name in runtimes]
        memory = f"{result.mb['ours']}, {result.mb['pytorch']}"
        rows.append([result.workload, *cells, f"{result.ratio:.2f}x", memory])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results):
    """Bars start at parity on a log axis, so half as fast is as long as twice as fast."""
    results = sorted(results, key=lambda result: result.ratio)
    ratios = [result.ratio for result in results]
    figure = Figure(figsize=(8.5, 0.3 * len(results) + 0.9), layout="constrained")
    axes = figure.subplots()
    axes.barh(
        [result.workload for result in results],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[FASTER if ratio >= 1 else SLOWER for ratio in ratios],
    )
    for row, result in enumerate(results):
        label = f"{result.ratio:.2f}x {RUNTIMES[result.fastest_peer]}"
        position = (max(result.ratio, 1), row)
        axes.annotate(label, position, xytext=(4, 0), textcoords="offset points", va="center")
    ticks = [2.0**power for power in range(-5, 6)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(min(*ratios, 1) / 1.1, max(*ratios, 1) * 1.6)
    axes.set_xlabel("speed of refluid, as a multiple of the fastest peer's")
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path, metavar="FILE", help="the output of compare.py")
    parser.add_argument("--chart", metavar="IMAGE", help="also draw the ratios")
    options = parser.parse_args()
    # A workload's line starts with its name.
    lines = re.findall(r"^[a-z].*", options.lines.read_text(), re.MULTILINE)
    if not lines:
        parser.error(f"{options.lines} has no results")
    results = [parse(line) for line in lines]
    print(table(results))
    if options.chart:
        chart(results).savefig(options.chart, dpi=130)


if __name__ == "__main__":
    main()
