"""Train, evaluate and predict with three projects' own entry points, on tiny models and data.

    python strangers.py {ddparser,palm,knover} CHECKOUT [--python PYTHON]

The checkouts are baidu/DDParser at 610214a, PaddlePaddle/PALM at 2555c0e and PaddlePaddle/Knover at
832402a. With `--python`, an interpreter that has Fluid 1.8.5 prints the figures to compare with.
"""

import argparse
import json
import os
import random
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

ENCODER = {
    "attention_probs_dropout_prob": 0.0,
    "hidden_dropout_prob": 0.0,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
WORDS = [",", *(f"w{number}" for number in range(29))]


def _sentence():
    return random.choices(WORDS, k=random.randint(3, 9))


def ddparser(checkout, run):
    trees = (
        "".join(
            f"{at + 1}\t{word}\t{word}\tn\tn\t_\t{at}\t{'ATT' if at else 'HED'}\t_\t_\n"
            for at, word in enumerate(_sentence())
        )
        for _ in range(40)
    )
    Path("trees").write_text("\n".join(trees) + "\n")
    small = {"epochs": 3, "patience": 5, "n_lstm_layers": 2}
    lines = []
    for line in (checkout / "ddparser/config.ini").read_text().splitlines():
        key = line.split(" = ")[0]
        value = 0.0 if "dropout" in key else small.get(key, 16 if key[:2] == "n_" else None)
        lines.append(line if value is None else f"{key} = {value}")
    Path("config.ini").write_text("\n".join(lines))
    data = [f"--{part}_data_path=trees" for part in ("train", "valid", "test", "infer")]
    for mode in "train", "evaluate", "predict":
        run("ddparser/run.py", f"--mode={mode}", "--feat=char", "--buckets=2", *data)
    print(Path("infer_result").read_text()[:200])


def palm(checkout, run):
    """Its examples hold their settings, so this one is given the files that it names."""
    model = Path("pretrain/ERNIE-v1-zh-base")
    (model / "params").mkdir(parents=True)
    (model / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *WORDS])
    )
    sizes = {"max_position_embeddings": 256, "type_vocab_size": 2, "vocab_size": 35}
    settings = {"hidden_act": "relu", "initializer_range": 0.02, **sizes, **ENCODER}
    (model / "ernie_config.json").write_text(json.dumps(settings))
    Path("data").mkdir()
    os.environ["CPU_NUM"] = "1"
    for name, count in ("train", 16), ("test", 16):
        texts = [_sentence() for _ in range(count)]
        rows = (f"{int('w0' in text)}\t{' '.join(text)}\n" for text in texts)
        Path(f"data/{name}.tsv").write_text("label\ttext_a\n" + "".join(rows))
    run("examples/train_with_eval/run.py")


def knover(checkout, run):
    package = checkout / "package/dialog_en"
    settings = json.loads((package / "plato/24L.json").read_text())
    Path("model.json").write_text(json.dumps({**settings, **ENCODER}))
    for name in "train", "valid":
        rows = (checkout / f"data/{name}.tsv").read_text().splitlines(keepends=True)
        Path(name).write_text("".join(rows[:17]))
    common = (
        f"--model UnifiedTransformer --task DialogGeneration --config_path model.json "
        f"--vocab_path {package}/vocab.txt --spm_model_file {package}/spm.model --batch_size 4"
    ).split()
    steps = "--num_epochs 1 --log_steps 1 --validation_steps 4 --save_steps 4 --learning_rate 1e-2"
    run("train.py", *common, "--train_file", "train", "--valid_file", "valid", *steps.split())
    common += ["--init_pretraining_params", "output/step_4", "--do_generation", "true"]
    search = "--decoding_strategy beam_search --max_dec_len 6 --output_name response"
    run("infer.py", *common, "--infer_file", "valid", *search.split())
    run("save_inference_model.py", *common, "--inference_model_path", "saved")
    print(Path("output/inference_output.txt").read_text()[:300], sorted(os.listdir("saved"))[:2])


def _run_seeded(script):
    import numpy as np

    import paddle.fluid as fluid

    def seeded(program, plain=fluid.Program.__init__):
        plain(program)
        program.random_seed = 7

    fluid.Program.__init__ = seeded
    fluid.default_main_program().random_seed = fluid.default_startup_program().random_seed = 7
    if "--task" in sys.argv and "refluid" not in sys.modules:
        # Knover names a GPU, and the original has nothing like `--device cpu`.
        fluid.CUDAPlace = lambda _: fluid.CPUPlace()
        fluid.is_compiled_with_cuda = lambda: True
    if "train_with_eval" in script:
        # PALM prints no loss, and counts GPUs with a function that the original's CPU build lacks.
        def run(*args, plain=fluid.Executor.run, **kwargs):
            fetched = plain(*args, **kwargs)
            print(*fetched[:1])
            return fetched

        fluid.Executor.run, fluid.core.get_cuda_device_count = run, lambda: 0
    random.seed(1)
    np.random.seed(1)
    sys.argv = sys.argv[2:]
    runpy.run_path(script, run_name="__main__")


def main():
    projects = {"ddparser": ddparser, "palm": palm, "knover": knover}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("project", choices=projects)
    parser.add_argument("checkout", type=lambda path: Path(path).resolve())
    parser.add_argument("--python")
    options = parser.parse_args()
    device = ["--device", "cpu"] if options.project == "knover" else []
    python = (
        [options.python] if options.python else [sys.executable, "-m", "refluid", "run", *device]
    )
    path = os.pathsep.join([str(options.checkout), os.environ.get("PYTHONPATH", "")])

    def run(script, *arguments):
        command = [*python, HERE, "--seeded", options.checkout / script, *arguments]
        subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": path})

    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        projects[options.project](options.checkout, run)


HERE = Path(__file__).resolve()
if __name__ == "__main__":
    _run_seeded(sys.argv[2]) if sys.argv[1:2] == ["--seeded"] else main()
