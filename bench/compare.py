"""Time refluid beside its peers, each at its best setting, in one run on an idle machine.

Prints a line for each workload, with milliseconds a batch and peak memory, which report.py turns
into a table and a chart. Fluid 1.8.5 takes part if --original names a Python that has it, and its
first results are then compared with ours. With DEVICE=cuda the only peer is PyTorch on the same
GPU, and the results are compared with our own on the CPU.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
ON_GPU = os.environ.get("DEVICE") == "cuda"
WORKLOADS = [
    "tagger_infer_1",
    "tagger_infer_64",
    "tagger_train",
    "lstm_train",
    "textcnn_train",
    "seq2seq_train",
    "language_model_train",
    "ctr_train",
    "mlp_train",
    "transformer_train",
    "bert_train",
    "bert_infer",
    "resnet_train",
    "resnet_infer",
    "resnet50_train",
    "resnet50_infer",
    "mobilenet_train",
    "mobilenet_infer",
    "eager_mlp_train",
    "eager_lstm_train",
    "eager_resnet_train",
    "eager_transformer_train",
]
RECURRENT = ("tagger", "lstm", "seq2seq")
LARGE = ("bert", "resnet50", "mobilenet")
# The original's float32 LSTM gradient is wrong, so these are its first losses in float64.
LSTM_LOSSES = [0.7003799, 0.6854665, 0.695622]
TOLERANCES = {
    "tagger_infer_1": 2e-3,  # a near tie may flip a tag
    "tagger_infer_64": 2e-3,
    "bert_train": 0.5,  # dropout draws other masks in each runtime
    "resnet50_train": 2e-2,  # many batch norms amplify rounding
    "mobilenet_train": 2e-2,
}
# After the first round, a peer is timed again only if it is within this of the fastest.
CLOSE = 1.3


class Setting(NamedTuple):
    python: str
    module: str
    environment: dict[str, str]


def settings_for(workload, original):
    """For each runtime that takes part, every setting worth trying."""
    eager, serving = workload.startswith("eager"), "infer" in workload
    recurrent, convolutional = workload.startswith(RECURRENT), "net" in workload
    fluid, port = ("on_dygraph", "on_dygraph_pytorch") if eager else ("on_fluid", "on_pytorch")
    one_core, every_core = {"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": str(CORES)}
    threads = [every_core] if workload.startswith(LARGE) or ON_GPU else [one_core, every_core]
    padded = [every_core | {"VARIANT": "padded"}] * recurrent
    autotuned = [every_core | {"VARIANT": "autotuned"}] * (convolutional and ON_GPU)
    mkldnn = [every_core | {"FLAGS_use_mkldnn": "1"}] * (convolutional and not eager)
    callers = [one_core | {"CALLERS": str(CORES)}] * (workload == "tagger_infer_64")

    def settings(module, environments, python=sys.executable):
        return [Setting(python, module, each) for each in environments]

    runtimes = {
        "ours": settings(fluid, [every_core]),
        "pytorch": settings(port, threads + padded + autotuned),
    }
    if ON_GPU:
        return runtimes
    if original:
        # A PYTHONPATH that names our sources would hide the original's paddle.
        isolated = [each | {"PYTHONPATH": ""} for each in threads + mkldnn]
        runtimes["original"] = settings(fluid, isolated, original)
    if serving:
        runtimes["onnxruntime"] = settings("on_onnxruntime", threads + callers)
    if serving and not recurrent:
        runtimes["openvino"] = settings("on_openvino", [every_core])
    return runtimes


def measure(setting, workload, *options):
    python, module, environment = setting
    command = [python, "-B", str(HERE / "measure.py"), module, workload, *options]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{workload} failed in {module} with {environment}:\n{done.stderr[-600:]}")
    return json.loads(done.stdout.splitlines()[-1]) | {"setting": setting}


def fastest_peer_ms(best):
    return min(run["ms"] for runtime, run in best.items() if runtime != "ours")


def best_runs(workload, original, rounds):
    """The best run of each runtime. Rounds interleave them, so that drift hits all alike."""
    best = {
        runtime: min((measure(each, workload) for each in settings), key=itemgetter("ms"))
        for runtime, settings in settings_for(workload, original).items()
    }
    for _ in range(rounds - 1):
        limit = CLOSE * fastest_peer_ms(best)
        for runtime, run in best.items():
            if runtime == "ours" or run["ms"] <= limit:
                best[runtime] = min(run, measure(run["setting"], workload), key=itemgetter("ms"))
    return best


def check_results(workload, best):
    ours = best["ours"]
    if workload == "lstm_train":
        expected = LSTM_LOSSES
    elif ON_GPU:
        python, module, environment = ours["setting"]
        on_cpu = Setting(python, module, environment | {"DEVICE": "cpu", "SIZES": "cuda"})
        expected = measure(on_cpu, workload, "--values")["values"]
    elif "original" in best:
        expected = best["original"]["values"]
    else:
        return
    pairs = zip(ours["values"], expected, strict=True)
    if not all(math.isclose(a, b, rel_tol=TOLERANCES.get(workload, 1e-4)) for a, b in pairs):
        sys.exit(f"{workload}: refluid gives {ours['values']}, and should give {expected}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--original", metavar="PYTHON", help="a Python with paddlepaddle==1.8.5")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--output", metavar="FILE", type=Path, help="also write the lines here")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]}: choose from {', '.join(WORKLOADS)}")
    if options.original and ON_GPU:
        parser.error("--original is timed only on the CPU")

    lines = []
    for workload in options.workloads:
        best = best_runs(workload, options.original, options.rounds)
        check_results(workload, best)
        runs = [f"{runtime} {run['ms']:.4g} ms {run['mb']} MB" for runtime, run in best.items()]
        ratio = fastest_peer_ms(best) / best["ours"]["ms"]
        lines.append(f"{workload:24}{' | '.join(runs)} | {ratio:.2f}x the fastest peer\n")
        print(lines[-1], end="", flush=True)
        if options.output:
            options.output.write_text("".join(lines))


if __name__ == "__main__":
    main()
