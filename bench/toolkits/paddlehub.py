"""Creates a PaddleHub 1.8 module, fine-tunes it on made-up images, exports it and predicts.

    refluid run bench/toolkits/paddlehub.py FOLDER [STRATEGY]

FOLDER holds the `paddlehub` package. This also runs on Fluid 1.8.5, and asks no server.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import paddle.fluid as fluid

SIZE = 16


def make_data():
    """Dark and bright noise."""
    random = np.random.RandomState(0)
    for index in range(4):
        image = random.randint(0, 128, (SIZE, SIZE, 3)) + 127 * (index % 2)
        Image.fromarray(image.astype("uint8")).save(f"{index}.png")
    Path("list").write_text("".join(f"{index}.png {index % 2}\n" for index in range(4)))


def make_module(hub):
    from paddlehub.module.module import moduleinfo

    @moduleinfo("tiny", "1.0.0", "", "", "Two convolutions", "cv/classification")
    class Tiny(hub.Module):
        def context(self):
            program, startup = fluid.Program(), fluid.Program()
            with fluid.program_guard(program, startup), fluid.unique_name.guard():
                hidden = image = fluid.layers.data("image", [3, SIZE, SIZE])
                for _ in range(2):
                    hidden = fluid.layers.conv2d(hidden, 4, 3, bias_attr=False)
                    hidden = fluid.layers.batch_norm(hidden, act="relu")
                feature = fluid.layers.pool2d(hidden, pool_type="avg", global_pooling=True)
            fluid.Executor(fluid.CPUPlace()).run(startup)
            return image, feature

    # Made through `hub.Module`, it would report its use to PaddleHub's server.
    return Tiny(directory=os.getcwd())


def fine_tune(strategy):
    import paddlehub as hub
    from paddlehub.dataset.base_cv_dataset import BaseCVDataset

    image, feature = make_module(hub).context()
    dataset = BaseCVDataset(os.getcwd(), "list", "list", "list", label_list=["dark", "bright"])
    config = hub.RunConfig(
        log_interval=1,
        use_cuda=False,
        checkpoint_dir="checkpoints",
        num_epoch=3,
        batch_size=4,
        strategy=getattr(hub, strategy)(learning_rate=0.01),
    )
    task = hub.ImageClassifierTask(
        feature=feature,
        num_classes=2,
        feed_list=[image.name],
        data_reader=hub.reader.ImageClassificationReader(SIZE, SIZE, dataset),
        config=config,
    )
    task.finetune_and_eval()
    task.save_inference_model("exported")
    for accelerated in False, True:
        print(task.predict(["0.png", "1.png"], return_result=True, accelerate_mode=accelerated))


def main(folder, strategy="DefaultFinetuneStrategy"):
    sys.path[0] = os.path.abspath(folder)
    with tempfile.TemporaryDirectory() as home:
        os.environ["HUB_HOME"] = home
        os.chdir(home)
        make_data()
        fine_tune(strategy)


if __name__ == "__main__":
    main(*sys.argv[1:])
