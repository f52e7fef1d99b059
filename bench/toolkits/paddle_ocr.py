"""Read a made-up page with PaddleOCR 1.1.1, through both of its ways to call a predictor.

    python paddle_ocr.py FOLDER

The folder is where `pip install --no-deps --target FOLDER paddleocr==1.1.1` put it. The package
only predicts, from downloaded models. This exports tiny ones with the same inputs and outputs.
It also runs on Fluid 1.8.5, and so on Python 3.7, to print the figures to compare with.
"""

import os
import sys
import tempfile

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

LETTERS = "abcdefgh"


def detector():
    """Dark pixels are text."""
    image = fluid.data("image", [None, 3, None, None])
    weights = fluid.initializer.Constant(-0.2)
    return [layers.conv2d(image, 1, 3, padding=1, act="sigmoid", param_attr=weights)]


def features(shape):
    hidden = layers.conv2d(fluid.data("image", [None, *shape]), 8, 3, stride=2, padding=1)
    return layers.batch_norm(hidden, act="hard_swish", is_test=True)


def classifier():
    pooled = layers.pool2d(features([3, 48, 192]), pool_type="avg", global_pooling=True)
    chances = layers.fc(pooled, 2, act="softmax")
    return [chances, layers.argmax(chances, axis=1)]


def recognizer():
    columns = layers.im2sequence(features([3, 32, None]), [16, 4], [1, 4])
    hidden, _ = layers.dynamic_lstm(layers.fc(columns, 32), 32)
    # The letters, a space and the blank.
    chances = layers.softmax(layers.fc(hidden, len(LETTERS) + 2) * 20)
    return [layers.ctc_greedy_decoder(chances, len(LETTERS) + 1), chances]


def export(build):
    main, startup, executor = fluid.Program(), fluid.Program(), fluid.Executor(fluid.CPUPlace())
    startup.random_seed = 1
    with fluid.program_guard(main, startup):
        outputs = build()
    executor.run(startup)
    fluid.io.save_inference_model(
        build.__name__, ["image"], outputs, executor, main, "model", "params"
    )
    return build.__name__


def main():
    # PaddleOCR parses the command line itself.
    sys.path.insert(0, os.path.abspath(sys.argv.pop()))
    from paddleocr import PaddleOCR

    page = np.full((128, 256, 3), 255, "uint8")
    noise = np.random.RandomState(1)
    page[20:40, 16:200] = noise.randint(0, 100, (20, 184, 3))
    page[80:100, 40:150] = noise.randint(0, 100, (20, 110, 3))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with open("letters", "w") as file:
            file.write("\n".join(LETTERS))
        builders = {"det": detector, "cls": classifier, "rec": recognizer}
        models = {kind + "_model_dir": export(build) for kind, build in builders.items()}
        models["rec_char_dict_path"] = os.path.abspath("letters")
        for zero_copy in (False, True):
            reader = PaddleOCR(use_gpu=False, use_zero_copy_run=zero_copy, **models)
            for box, (text, score) in reader.ocr(page, cls=True):
                print("found", box, repr(text), round(float(score), 5))


if __name__ == "__main__":
    main()
