"""Trains as a worker of a job, and leaves its weights in the folder that it is given."""

import sys

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import dygraph, layers
from paddle.fluid.initializer import NumpyArrayInitializer


class Net(dygraph.Layer):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.RandomState(seed)
        self.table = dygraph.Embedding([9, 3], is_sparse=True, param_attr=self.drawn(9, 3))
        self.hidden = dygraph.Linear(3, 4, self.drawn(3, 4), act="tanh")

    def drawn(self, *shape):
        return fluid.ParamAttr(initializer=NumpyArrayInitializer(self.random.randn(*shape)))

    def _build_once(self, ids):
        self.late = self.create_parameter([4, 1], self.drawn(4, 1))

    def forward(self, ids):
        return layers.matmul(self.hidden(self.table(ids)), self.late)


def shards(size):
    random = np.random.RandomState(5)
    ids, targets = random.randint(9, size=32), random.randn(32, 1).astype("float32")
    return lambda: zip(ids.reshape(-1, size), targets.reshape(-1, size, 1))


def train(size):
    with dygraph.guard(fluid.CPUPlace()):
        rank = dygraph.ParallelEnv().local_rank
        net = dygraph.DataParallel(Net(seed=rank), dygraph.prepare_context())
        if rank == 0:  # As if it alone had loaded a checkpoint.
            net._layers.hidden.bias.set_value(np.ones(4, "float32"))
        trainer = fluid.optimizer.Momentum(0.1, 0.9)
        loader = fluid.io.DataLoader.from_generator(capacity=2)
        loader.set_batch_generator(fluid.contrib.reader.distributed_batch_reader(shards(size)))
        for ids, targets in loader:
            loss = net.scale_loss(layers.mean(layers.square(net(ids) - targets)))
            loss.backward()
            net.apply_collective_grads()
            trainer.minimize(loss)
            net.clear_gradients()
        return rank, {name: param.numpy() for name, param in net.state_dict().items()}


if __name__ == "__main__":
    rank, weights = train(size=4)
    np.savez(f"{sys.argv[1]}/weights.{rank}.npz", **weights)
