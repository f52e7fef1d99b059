"""Serve BERT and ResNet-50 in float32 and in bfloat16, and print the gain and the error."""

import statistics
import time

import batches
import numpy as np
import on_fluid

import paddle.fluid as fluid


def bert():
    words = fluid.data("words", [None, 128, 1], "int64")
    return words, on_fluid.bert(words), [each["words"] for each in batches.padded_texts(1, 20)]


def resnet50():
    x = fluid.data("x", [None, 3, 224, 224])
    images = [each["x"] for each in batches.dense((1, 3, 224, 224), 40)]
    return x, fluid.layers.fc(on_fluid.resnet50(x), 1000), images


def timed(predictor, given):
    start = time.perf_counter()
    (result,) = predictor.run([fluid.core.PaddleTensor(given)])
    return 1000 * (time.perf_counter() - start), result.as_ndarray()


def main():
    print("| Model | float32 | bfloat16 | Speed | Error |\n| --- | ---: | ---: | ---: | ---: |")
    for name, build in ("BERT-base", bert), ("ResNet-50", resnet50):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            feed, fetch, inputs = build()
            predictors = [on_fluid.serve(feed, fetch, bfloat16) for bfloat16 in (False, True)]
        runs = [[timed(predictor, given) for given in inputs] for predictor in predictors * 2][2:]
        full, half = (statistics.median(ms for ms, _ in each) for each in runs)
        exact, rounded = (np.stack([result for _, result in each]) for each in runs)
        error = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
        print(f"| {name} | {full:.1f} ms | {half:.1f} ms | {full / half:.2f}x | {error:.2%} |")


if __name__ == "__main__":
    main()
