"""Train the projects in `dygraph/` of PaddlePaddle/models (release/1.8) here and on the original.

Each runs on stand-in data, from the same weights. A row gives the largest relative
difference of its first losses, and that of its first gradient. Deep networks amplify rounding, so
where either is over 1e-4, both runtimes run again in float64. It exits 1 if a run fails, if they
differ as much there, or if refluid's float32 is ten times further from float64 than the original's.

Both Pythons need gym 0.17, opencv-python, pandas, pycocotools, PyYAML 5 and requests.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from recipes import RECIPES

RECORD = Path(__file__).resolve().with_name("record.py")
STEPS, TOLERANCE, MARGIN = 5, 1e-4, 10


def train(python, command, prefix, steps, precision):
    """The losses and the first gradient."""
    words = command.split()
    script = next(index for index, word in enumerate(words) if word.endswith(".py"))
    flags = ["--steps", str(steps), "--precision", precision, *words[:script]]
    log = prefix.with_suffix(".log")
    with log.open("w") as output:
        arguments = [*python, RECORD, *flags, prefix, *words[script:]]
        failed = subprocess.call(arguments, stdout=output, stderr=output)
    if failed:
        last = "".join(log.read_text().strip().splitlines()[-1:])
        raise RuntimeError(f"{prefix.name} failed: {last} ({log})")
    losses = np.array(json.loads(prefix.with_suffix(".json").read_text()))
    if len(losses) < min(steps, STEPS):
        raise RuntimeError(f"{prefix.name} ended after {len(losses)} steps ({log})")
    return losses, np.load(prefix.with_suffix(".npy"))


def train_both(command, folder, precision, options):
    """The original's run and refluid's."""
    original = ["env", f"PYTHONPATH={options.original_packages}", options.original]
    refluid = [Path(sys.executable).with_name("refluid"), "run"]
    commands = [command] * 2 if isinstance(command, str) else command
    return [
        train(python, each, folder / f"{name}-{precision}", options.steps, precision)
        for name, python, each in zip(("original", "refluid"), (original, refluid), commands)
    ]


def differences(expected, found):
    """The relative differences of the losses and of the first gradient."""
    (true_losses, true_gradient), (losses, gradient) = expected, found
    if len(losses) != len(true_losses):
        raise RuntimeError(f"one run has {len(losses)} losses and another {len(true_losses)}")
    of_losses = np.max(abs(losses - true_losses) / np.maximum(abs(true_losses), 1e-12))
    of_gradient = np.linalg.norm(gradient - true_gradient) / np.linalg.norm(true_gradient)
    return np.array([of_losses, of_gradient])


def compare(command, folder, options):
    """Print the figures, and return whether the runtimes agree."""

    def report(title, expected, found):
        figures = differences(expected, found)
        print(f"  {title:28} losses {figures[0]:.1e}  gradient {figures[1]:.1e}", flush=True)
        return figures

    original, refluid = train_both(command, folder, "float32", options)
    if all(report("float32", original, refluid) <= TOLERANCE):
        return True
    exact, refluid_exact = train_both(command, folder, "float64", options)
    agrees = all(report("float64", exact, refluid_exact) <= TOLERANCE)
    # Kernels run only in float32, so their error is judged too.
    allowed = MARGIN * report("the original's rounding", exact, original) + TOLERANCE
    return all(report("refluid's rounding", exact, refluid) <= allowed) and agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of PaddlePaddle/models")
    parser.add_argument("original", type=os.path.abspath, help="a Python that has the original")
    parser.add_argument("projects", nargs="*", default=list(RECIPES))
    parser.add_argument("--original-packages", default="", help="its PYTHONPATH")
    parser.add_argument("--steps", type=int, default=STEPS, help="or until the script ends")
    parser.add_argument("--output", type=Path, default=Path("build/model_zoo"))
    options = parser.parse_args()
    if unknown := set(options.projects) - set(RECIPES):
        parser.error(f"there is no recipe for {', '.join(sorted(unknown))}")
    source, output = options.checkout.resolve() / "dygraph", options.output.resolve()

    failed = []
    for project in options.projects:
        shutil.rmtree(output / project, ignore_errors=True)
        os.chdir(shutil.copytree(source / project, output / project / "source"))
        random.seed(0)
        np.random.seed(0)
        for name, command in RECIPES[project]().items():
            folder = output / project / name
            folder.mkdir()
            print(project, name, flush=True)
            try:
                agrees = compare(command, folder, options)
            except RuntimeError as error:
                print(f"  {error}")
                agrees = False
            if not agrees:
                failed.append(f"{project} {name}")
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
