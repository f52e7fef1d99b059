"""Train a small residual network on 28x28 grey pictures, save it, and test the saved model.

This is plain Fluid 1.8 code. It reads a folder of the four gzipped IDX files that MNIST and
Fashion-MNIST come as. Without a folder, `paddle.dataset.mnist` downloads MNIST.
"""

import argparse
import math
import random
import sys
import time
from pathlib import Path

import numpy as np
from rich.progress import track

import paddle
import paddle.fluid as fluid
from paddle.fluid import layers

SIDE, WIDTHS, BATCH, LEARNING_RATE = 28, (16, 32, 64), 128, 0.005
PLACE = fluid.CPUPlace()


def read_samples(folder, part):
    """The "train" or the "t10k" samples, as (pixels, class)."""
    mnist = paddle.dataset.mnist
    if folder is None:
        return list((mnist.train() if part == "train" else mnist.test())())
    images, labels = (folder / f"{part}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
    samples = list(mnist.reader_creator(str(images), str(labels), 1000)())
    if not samples or samples[0][0].size != SIDE * SIDE:
        raise ValueError(f"{images} holds no pictures of {SIDE}x{SIDE}")
    return samples


def convolution(x, width, stride=1, act="relu"):
    x = layers.conv2d(x, width, 3, stride, padding=1, bias_attr=False)
    return layers.batch_norm(x, act=act)


def network(image, class_count):
    """A score for each class."""
    x = convolution(image, WIDTHS[0])
    for width in WIDTHS[1:]:
        x = convolution(x, width, stride=2)
        x = layers.relu(x + convolution(x, width, act=None))
    return layers.fc(x, class_count)


def train(samples, epochs, folder):
    image = fluid.data("image", [None, 1, SIDE, SIDE])
    label = fluid.data("label", [None, 1], "int64")
    scores = network(image, 1 + max(kind for _, kind in samples))
    probabilities = layers.softmax(scores)
    loss = layers.mean(layers.softmax_with_cross_entropy(scores, label))
    steps = math.ceil(len(samples) / BATCH)
    rate = layers.polynomial_decay(LEARNING_RATE, epochs * steps, end_learning_rate=0.0)
    fluid.optimizer.Adam(rate).minimize(loss)

    executor, feeder = fluid.Executor(PLACE), fluid.DataFeeder([image, label], PLACE)
    executor.run(fluid.default_startup_program())
    batches = paddle.batch(paddle.reader.shuffle(lambda: samples, len(samples)), BATCH)
    for epoch in range(1, epochs + 1):
        start, losses = time.perf_counter(), []
        for batch in track(batches(), f"epoch {epoch}", total=steps):
            feed = feeder.feed(batch)
            losses += executor.run(feed=feed, fetch_list=[loss], use_program_cache=True)
        print(f"epoch {epoch}: loss {np.mean(losses):.3f} in {time.perf_counter() - start:.1f} s")
    fluid.io.save_inference_model(str(folder), ["image"], [probabilities], executor)


def accuracy(folder, samples):
    executor = fluid.Executor(PLACE)
    program, (name,), outputs = fluid.io.load_inference_model(str(folder), executor)
    hits = []
    for batch in paddle.batch(lambda: samples, BATCH)():
        pixels, labels = zip(*batch)
        feed = {name: np.reshape(pixels, [-1, 1, SIDE, SIDE])}
        (probabilities,) = executor.run(program, feed, outputs)
        hits.extend(probabilities.argmax(axis=1) == labels)
    return np.mean(hits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--model", type=Path, default=Path("build/images"), help="where to save it")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    random.seed(0)

    try:
        training, test = (read_samples(options.folder, part) for part in ("train", "t10k"))
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the pictures: {error}")
    print(f"{len(training)} pictures")
    train(training, options.epochs, options.model)
    print(f"saved in {options.model}")
    print(f"accuracy on {len(test)} test pictures: {accuracy(options.model, test):.2%}")


if __name__ == "__main__":
    main()
