"""The script that each process of a test job runs: job_script.py SCENARIO FOLDER."""

import atexit
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.collective import TrainStatus, fleet
from paddle.fluid.incubate.fleet.parameter_server import distribute_transpiler

CPU = fluid.CPUPlace()
STEPS = 4
VOCABULARY = 50


def dense():
    """Clipping by the global norm comes out right only if it sees the averaged gradients."""
    hidden = layers.fc(fluid.data("x", [None, 5]), 7, act="tanh")
    loss = layers.mean(layers.square_error_cost(layers.fc(hidden, 1), fluid.data("y", [None, 1])))
    clip = fluid.clip.GradientClipByGlobalNorm(0.5)
    return loss, fluid.optimizer.Momentum(
        layers.natural_exp_decay(0.1, 1, 0.2), 0.9, grad_clip=clip
    )


def sparse():
    """Lazy Adam would move other rows if the table's gradient were made dense on its way."""
    words = fluid.data("words", [None, 1], "int64", lod_level=1)
    rows = layers.embedding(words, [VOCABULARY, 5], is_sparse=True)
    last = layers.sequence_last_step(layers.dynamic_gru(layers.fc(rows, 12), 4))
    loss = layers.mean(layers.square_error_cost(layers.fc(last, 1), fluid.data("y", [None, 1])))
    return loss, fluid.optimizer.Adam(0.05, lazy_mode=True)


def batch(model, step, ranks):
    """The joined batches of some workers. Each has three samples, with lengths of its own."""
    randoms = [np.random.RandomState([step, rank]) for rank in ranks]
    feed = {"y": np.concatenate([each.randn(3, 1) for each in randoms]).astype("float32")}
    if model is dense:
        return feed | {"x": np.concatenate([r.randn(3, 5) for r in randoms]).astype("float32")}
    sentences = [r.randint(VOCABULARY, size=r.randint(1, 7)) for r in randoms for _ in range(3)]
    ids = np.concatenate(sentences)[:, None].astype("int64")
    return feed | {"words": fluid.create_lod_tensor(ids, [list(map(len, sentences))], CPU)}


@contextmanager
def fresh(seed):
    startup = fluid.Program()
    startup.random_seed = seed
    with (
        fluid.program_guard(fluid.Program(), startup),
        fluid.unique_name.guard(),
        fluid.scope_guard(fluid.Scope()),
    ):
        yield fluid.Executor(CPU)


def state():
    names = [var.name for var in fluid.default_main_program().list_vars() if var.persistable]
    return {name: np.array(fluid.global_scope().find_var(name).get_tensor()) for name in names}


def alone(model, ranks_by_step):
    """What one process learns from the joined batches, starting as the first of a job does."""
    with fresh(seed=1) as executor:
        loss, optimizer = model()
        optimizer.minimize(loss)
        executor.run(fluid.default_startup_program())
        for step, ranks in enumerate(ranks_by_step):
            executor.run(feed=batch(model, step, ranks))
        return state()


def train(executor, program, model, rank, steps):
    for step in steps:
        executor.run(program, batch(model, step, [rank]))


@contextmanager
def in_fleet(model, folder, name):
    """Each worker draws different initial values, and saves what it ends with."""
    rank = fleet.worker_index()
    with fresh(seed=1 + rank) as executor:
        loss, optimizer = model()
        fleet.distributed_optimizer(optimizer).minimize(loss)
        executor.run(fleet.startup_program)
        yield executor, rank
        np.savez(folder / f"{name}.{rank}.npz", **state())


def fail_if_still_connected():
    """A Gloo thread that outlives the exit handlers aborts the process, but only now and then."""
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    if any("gloo_runloop" in name for name in names):
        print("threads are left at exit:", names, flush=True)
        os._exit(1)


def collective(folder):
    atexit.register(fail_if_still_connected)
    fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
    for model in (dense, sparse):
        with in_fleet(model, folder, model.__name__) as (executor, rank):
            train(executor, fleet.main_program, model, rank, range(STEPS))
    with in_fleet(dense, folder, "uneven") as (executor, rank):
        train(executor, fleet.main_program, dense, rank, range(STEPS if rank else 1))
        fleet.barrier_worker()
    shuffle(folder, rank)


def shuffle(folder, rank):
    path = folder / f"samples.{rank}.txt"
    path.write_text("".join(f"2 {n} {n}\n" for n in (range(11, 41) if rank else range(1, 11))))
    with fresh(seed=1):
        dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
        dataset.set_use_var([fluid.data("ids", [None, 1], "int64", lod_level=1)])
        dataset.set_filelist([str(path)])
        dataset.set_batch_size(100)
        dataset.load_into_memory()
        dataset.global_shuffle(fleet)
        ((ids,),) = dataset._batches()
        total = dataset.get_memory_data_size(fleet)
        np.savez(folder / f"shuffled.{rank}.npz", ids=np.array(ids), total=total)


def resumable(folder):
    """The second worker is killed in the third step, the first time that it gets there."""
    fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
    saved, killed = str(folder / "saved"), folder / "killed"
    with in_fleet(sparse, folder, "resumed") as (executor, rank):
        status = fleet.load_check_point(executor, saved, rank) or TrainStatus()
        print(f"worker {rank} starts at step {status.next()}", flush=True)
        for step in range(status.next(), STEPS):
            if (rank, step) == (1, 2) and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            train(executor, fleet.main_program, sparse, rank, [step])
            if fleet.is_first_worker():
                fleet.save_check_point(executor, saved, TrainStatus(step))
            fleet.barrier_worker()


def transpiled(folder):
    """A trainer has ID, and a server has ENDPOINT. The first server's initial values count."""
    rank, endpoint = int(os.environ.get("ID", "0")), os.environ.get("ENDPOINT")
    with fresh(seed=1 if endpoint else 2 + rank) as executor:
        loss, optimizer = sparse()
        optimizer.minimize(loss)
        transpiler = fluid.DistributeTranspiler()
        transpiler.transpile(rank, pservers=os.environ["PSERVERS"], trainers=2)
        if endpoint:
            program = transpiler.get_pserver_program(endpoint)
            executor.run(transpiler.get_startup_program(endpoint, program))
            executor.run(program)
        else:
            executor.run(fluid.default_startup_program())
            train(executor, transpiler.get_trainer_program(), sparse, rank, range(STEPS))
            np.savez(folder / f"transpiled.{rank}.npz", **state())
            executor.close()


def with_servers(folder):
    fleet = distribute_transpiler.fleet
    fleet.init(role_maker.PaddleCloudRoleMaker())
    rank = fleet.worker_index()
    with fresh(seed=1 + rank + 2 * fleet.is_worker()) as executor:
        loss, optimizer = dense()
        fleet.distributed_optimizer(optimizer).minimize(loss)
        if fleet.is_server():
            fleet.init_server()
            fleet.run_server()
        else:
            fleet.init_worker()
            executor.run(fleet.startup_program)
            train(executor, fleet.main_program, dense, rank, range(STEPS))
            np.savez(folder / f"with_servers.{rank}.npz", **state())
            fleet.stop_worker()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
