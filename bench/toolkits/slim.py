"""Prune, distill and quantize a small network with PaddleSlim 1.1.1, on made-up images.

    refluid run slim.py FOLDER [STEP ...]

FOLDER holds the package `paddleslim`. The script also runs on Fluid 1.8.5.
"""

import os
import sys
import tempfile

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

sys.path.insert(0, sys.argv[1])
os.environ["CPU_NUM"] = "1"

import paddleslim as slim

PLACE = fluid.CPUPlace()
EXECUTOR = fluid.Executor(PLACE)
RANDOM = np.random.RandomState(0)
FEEDS = [
    {"image": RANDOM.randn(8, 3, 8, 8).astype("float32"), "label": RANDOM.randint(0, 3, (8, 1))}
    for _ in range(3)
]


class Network:
    def __init__(self, width=8, trains=True):
        self.main, self.startup = fluid.Program(), fluid.Program()
        self.startup.random_seed = width
        with fluid.program_guard(self.main, self.startup), fluid.unique_name.guard():
            image = fluid.data("image", [None, 3, 8, 8])
            first = self.unit(image, width, "first")
            self.features = first + self.unit(self.unit(first, width, "second"), width, "third")
            pooled = layers.pool2d(self.features, pool_type="avg", global_pooling=True)
            self.logits = layers.fc(pooled, 3)
            self.scores = layers.softmax(self.logits)
            label = fluid.data("label", [None, 1], "int64")
            self.loss = layers.mean(layers.cross_entropy(self.scores, label))
            self.test = self.main.clone(for_test=True)
            if trains:
                fluid.optimizer.Momentum(0.05, 0.9).minimize(self.loss)
        EXECUTOR.run(self.startup)

    @staticmethod
    def unit(x, width, name):
        x = layers.conv2d(x, width, 3, padding=1, param_attr=name, bias_attr=False)
        return layers.batch_norm(x, act="relu")

    def export(self, program, folder):
        fluid.io.save_inference_model(folder, ["image"], [self.scores], EXECUTOR, program)


def losses(title, program, loss):
    print(title, [EXECUTOR.run(program, feed, [loss.name])[0].item() for feed in FEEDS])


def predict(folder, params=None):
    with fluid.scope_guard(fluid.Scope()):
        program, _, outputs = fluid.io.load_inference_model(folder, EXECUTOR, None, params)
        print("predict", EXECUTOR.run(program, {"image": FEEDS[0]["image"]}, outputs)[0][0])


def prune():
    net, scope = Network(), fluid.global_scope()
    losses("train", net.main, net.loss)
    options = {"params": ["first", "second"], "ratios": [0.25, 0.5], "place": PLACE}
    test = slim.prune.Pruner().prune(net.test, scope, only_graph=True, **options)[0]
    main = slim.prune.Pruner().prune(net.main, scope, **options)[0]
    print("flops", slim.analysis.flops(net.test), slim.analysis.flops(test))
    losses("train", main, net.loss)
    losses("evaluate", test, net.loss)
    net.export(test, "pruned")
    predict("pruned")


def distill():
    teacher = Network(12, trains=False)
    shared = {"image": "image", "label": "label"}
    student = fluid.Program(), fluid.Program()
    student[1].random_seed = 1
    with fluid.program_guard(*student), fluid.unique_name.guard("student_"):
        fluid.data("label", [None, 1], "int64")
        logits = layers.fc(Network.unit(fluid.data("image", [None, 3, 8, 8]), 4, "student"), 3)
        slim.dist.merge(teacher.test, student[0], shared, PLACE)
        names = teacher.logits.name, logits.name
        names = ["teacher_" + names[0], names[1]]
        loss = slim.dist.l2_loss(*names) + slim.dist.soft_label_loss(*names)
        fluid.optimizer.SGD(0.01).minimize(loss)
    EXECUTOR.run(student[1])
    losses("distill", student[0], loss)


def quant_aware():
    net = Network()
    config = {"quantize_op_types": ["conv2d", "mul", "elementwise_add", "pool2d"]}
    test = slim.quant.quant_aware(net.test, PLACE, config, for_test=True)
    main = slim.quant.quant_aware(net.main, PLACE, config)
    strategy = fluid.BuildStrategy()
    strategy.memory_optimize = strategy.enable_inplace = strategy.fuse_all_reduce_ops = False
    losses("train", main.with_data_parallel(net.loss.name, strategy), net.loss)
    losses("evaluate", test, net.loss)
    frozen, int8 = slim.quant.convert(test, PLACE, config, save_int8=True)
    net.export(int8, "int8")
    net.export(frozen, "frozen")
    predict("frozen")


def quant_post():
    net = Network()
    losses("train", net.main, net.loss)
    net.export(net.test, "float")
    slim.quant.quant_post_only_weight("float", "weights", generate_test_model=True)
    predict("weights/test_model")
    samples = [(image,) for feed in FEEDS for image in feed["image"]]
    slim.quant.quant_post(EXECUTOR, "float", "post", None, lambda: iter(samples), batch_size=8)
    predict("post", "__params__")


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    for step in sys.argv[2:] or ["prune", "distill", "quant_aware", "quant_post"]:
        print(step)
        with fluid.scope_guard(fluid.Scope()):
            globals()[step]()
