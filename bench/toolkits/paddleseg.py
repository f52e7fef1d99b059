"""Trains, evaluates, exports and predicts with PaddleSeg 0.8, on a few made-up images.

    python bench/toolkits/paddleseg.py CHECKOUT [MODEL]

It also runs on PaddlePaddle 1.8.5. Under refluid, start it with `refluid run`.
"""

import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import paddle.fluid as fluid

SIZE = 64


def make_data() -> None:
    """Each image is noise with one bright square, which is the class to find."""
    random = np.random.RandomState(0)
    for index in range(4):
        mask = np.zeros((SIZE, SIZE), "uint8")
        top, left = random.randint(0, SIZE // 2, 2)
        mask[top : top + SIZE // 2, left : left + SIZE // 2] = 1
        image = random.randint(0, 128, (SIZE, SIZE, 3)) + 127 * mask[..., None]
        Image.fromarray(image.astype("uint8")).save(f"{index}.png")
        Image.fromarray(mask).save(f"{index}_mask.png")
    Path("list").write_text("".join(f"{index}.png {index}_mask.png\n" for index in range(4)))


def run_tool(tools: Path, name: str, *arguments: str) -> None:
    sys.argv = [str(tools / name), *arguments]
    with fluid.scope_guard(fluid.Scope()):
        runpy.run_path(sys.argv[0], run_name="__main__")


def main(checkout: str, model: str = "unet") -> None:
    tools = Path(checkout).resolve() / "pdseg"
    sys.path.insert(0, str(tools))
    settings = {
        "BATCH_SIZE": 4,
        "TRAIN_CROP_SIZE": (SIZE, SIZE),
        "EVAL_CROP_SIZE": (SIZE, SIZE),
        "AUG.FIX_RESIZE_SIZE": (SIZE, SIZE),
        "AUG.MIRROR": False,
        "DATALOADER.NUM_WORKERS": 1,
        "DATASET.DATA_DIR": "./",
        "DATASET.NUM_CLASSES": 2,
        **{f"DATASET.{part}_FILE_LIST": "list" for part in ("TRAIN", "VAL", "TEST", "VIS")},
        "MODEL.MODEL_NAME": model,
        "MODEL.DEEPLAB.BACKBONE": "mobilenetv2",
        "SOLVER.LR": 0.001,
        "SOLVER.NUM_EPOCHS": 3,
        "TRAIN.MODEL_SAVE_DIR": "trained",
        "TEST.TEST_MODEL": "trained/final",
    }
    options = [str(each) for pair in settings.items() for each in pair]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_data()
        run_tool(tools, "train.py", "--log_steps", "1", *options)
        for name in ("eval.py", "vis.py", "export_model.py"):
            run_tool(tools, name, *options)
        executor = fluid.Executor(fluid.CPUPlace())
        program, feeds, fetches = fluid.io.load_inference_model(
            "freeze_model", executor, "__model__", "__params__"
        )
        image = np.array(Image.open("0.png"), "float32").transpose(2, 0, 1)[None] / 127.5 - 1
        (scores,) = executor.run(program, {feeds[0]: image}, fetches)
        print("exported model:", scores.shape, scores[0].mean((1, 2)))


if __name__ == "__main__":
    main(*sys.argv[1:])
