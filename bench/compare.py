"""Time refluid beside its peers, each at its best setting, in one run on an idle machine.

Prints a Markdown table of milliseconds a batch. Fluid 1.8.5 takes part if --original names a Python
that has it, and its first results are then compared with ours.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
WORKLOADS = [
    "tagger_infer_1",
    "tagger_infer_64",
    "tagger_train",
    "lstm_train",
    "textcnn_train",
    "seq2seq_train",
    "resnet_train",
    "resnet_infer",
    "transformer_train",
    "mlp_train",
]
RUNTIMES = ["refluid", "Fluid 1.8.5", "PyTorch", "ONNX Runtime"]
# The original's float32 LSTM gradient is wrong, so these are its first losses in float64.
LSTM_LOSSES = [0.7003799, 0.6854665, 0.695622]


def runtimes_for(workload, original):
    """For each runtime, the (interpreter, module, environment) of every setting worth trying."""
    threads = [{"OMP_NUM_THREADS": str(count)} for count in sorted({1, CORES})]
    every_core = threads[-1]
    mkldnn = [every_core | {"FLAGS_use_mkldnn": "1"}] * ("resnet" in workload)
    padded = [every_core | {"VARIANT": "padded"}] * workload.startswith(("tagger", "lstm", "seq"))
    callers = [{"OMP_NUM_THREADS": "1", "CALLERS": str(CORES)}] * (workload == "tagger_infer_64")
    settings = [
        (sys.executable, "on_fluid", [every_core]),
        (original, "on_fluid", threads + mkldnn if original else []),
        (sys.executable, "on_pytorch", threads + padded),
        (sys.executable, "on_onnxruntime", threads + callers if "infer" in workload else []),
    ]
    return {
        runtime: [(python, module, each) for each in environments]
        for runtime, (python, module, environments) in zip(RUNTIMES, settings)
        if environments
    }


def measure(python, module, environment, workload):
    command = [python, "-B", str(HERE / "measure.py"), module, workload]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{workload} failed in {module} with {environment}:\n{done.stderr[-600:]}")
    return json.loads(done.stdout.splitlines()[-1])


def best_times(workload, original, rounds):
    """The best run of each runtime. Rounds interleave them, so that drift hits all alike."""
    field = runtimes_for(workload, original)
    runs = {runtime: [] for runtime in field}
    for _ in range(rounds):
        for runtime, settings in field.items():
            runs[runtime] += [measure(*setting, workload) for setting in settings]
    return {runtime: min(each, key=lambda run: run["ms"]) for runtime, each in runs.items()}


def check_results(workload, best):
    expected = LSTM_LOSSES if workload == "lstm_train" else best["Fluid 1.8.5"]["values"]
    tolerance = 2e-3 if workload.startswith("tagger_infer") else 1e-4  # a near tie may flip a tag
    ours = best["refluid"]["values"]
    if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(ours, expected, strict=True)):
        sys.exit(f"{workload}: refluid gives {ours}, and the original {expected}")


def speed_up(best):
    return min(best[peer]["ms"] for peer in best if peer != "refluid") / best["refluid"]["ms"]


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.32 * len(results) + 0.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(results), [speed_up(best) for best in results.values()], color="#3b6ea5")
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("speed of refluid, as a multiple of the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--original", metavar="PYTHON", help="a Python with paddlepaddle==1.8.5")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--chart", metavar="FILE", help="also draw the ratios")
    options = parser.parse_args()

    print("| workload |", " | ".join(RUNTIMES), "| over the fastest | peak MB, and PyTorch's |")
    print("| --- |" + " ---: |" * (len(RUNTIMES) + 2))
    results = {}
    for workload in options.workloads:
        best = results[workload] = best_times(workload, options.original, options.rounds)
        if options.original:
            check_results(workload, best)
        times = [f"{best[runtime]['ms']:.3g}" if runtime in best else "" for runtime in RUNTIMES]
        memory = f"{best['refluid']['mb']}, {best['PyTorch']['mb']}"
        print(
            f"| {workload} | {' | '.join(times)} | {speed_up(best):.2f}x | {memory} |", flush=True
        )
    if options.chart:
        plot(results, options.chart)


if __name__ == "__main__":
    main()
