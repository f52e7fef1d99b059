"""Train and evaluate one model of PaddleRec's release/1.8.5, on the first lines of its samples.

    python bench/toolkits/paddle_rec.py CHECKOUT rank/dnn [OUTPUT_FOLDER]

`rank/dnn` is also exported, and the export predicts. This runs on Fluid 1.8.5 too.
"""

import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

import paddle.fluid as fluid

SLOTS = [str(number) for number in range(1, 27)]


def shortened(checkout, model):
    """The model's own configuration, for one epoch of four batches and then an evaluation."""
    workspace = checkout / "models" / model
    config = yaml.safe_load((workspace / "config.yaml").read_text(encoding="utf-8"))
    config["workspace"] = str(workspace)
    for dataset in config["dataset"]:
        samples = Path(dataset["data_path"].format(workspace=workspace))
        if samples.is_dir():
            first = min(path for path in samples.rglob("[!.]*") if path.is_file())
            lines = first.read_bytes().splitlines(keepends=True)[: 4 * dataset["batch_size"]]
            dataset["data_path"] = os.path.abspath(dataset["name"])
            os.mkdir(dataset["name"])
            Path(dataset["name"], "part-0").write_bytes(b"".join(lines))
    runners = {runner["name"]: runner for runner in config["runner"]}
    modes = config["mode"] if isinstance(config["mode"], list) else [config["mode"]]
    if model == "treebased/tdm":
        modes.append("runner2")
        # With every other node as a negative, the losses do not depend on the random numbers.
        options = config["hyper_parameters"]
        options["neg_sampling_list"] = [size - 1 for size in options["layer_node_num_list"]]
    config["mode"] = modes
    for runner in map(runners.get, config["mode"]):
        runner.update(epochs=1, device="cpu", print_interval=1, save_checkpoint_path="checkpoint")
        if runner["class"] == "infer":
            runner["init_model_path"] = "checkpoint/0"
        elif model == "rank/dnn":
            config["hyper_parameters"]["sparse_feature_dim"] = 2
            runner["save_inference_feed_varnames"] = [*SLOTS, "dense_var"]
            runner["save_inference_fetch_varnames"] = ["fc_4.tmp_2"]
    return config


def predict(folder):
    executor = fluid.Executor(fluid.CPUPlace())
    program, _, targets = fluid.io.load_inference_model(folder, executor)
    ids = fluid.create_lod_tensor(np.array([[3], [5]], "int64"), [[1, 1]], fluid.CPUPlace())
    feed = dict(dict.fromkeys(SLOTS, ids), dense_var=np.eye(2, 13, dtype="float32"))
    print("predicted", executor.run(program, feed, targets, return_numpy=False)[0])


def main(checkout, model, output=None):
    checkout, output = Path(checkout).resolve(), os.path.abspath(output or tempfile.mkdtemp())
    os.chdir(output)
    # The checkout is the package. Data sets start `python` to run its readers.
    os.symlink(checkout, "paddlerec")
    sys.path.insert(0, output)
    for name, folder in ("PYTHONPATH", output), ("PATH", os.path.dirname(sys.executable)):
        os.environ[name] = os.pathsep.join(filter(None, [folder, os.environ.get(name)]))
    config = shortened(checkout, model)
    for mode in config["mode"]:
        if model == "treebased/tdm" and mode == "runner2":
            tree = config["hyper_parameters"]["tree"]
            tree.update(load_tree_from_numpy=False, load_paddle_model=True)
        Path("config.yaml").write_text(yaml.safe_dump(dict(config, mode=mode)))
        sys.argv = ["run.py", "-m", os.path.abspath("config.yaml")]
        runpy.run_module("paddlerec.run", run_name="__main__")
    if model == "rank/dnn":
        predict("inference/0")


if __name__ == "__main__":
    main(*sys.argv[1:])
