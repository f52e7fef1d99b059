"""Time the tagger on one worker, and on two that shard its batches. Each has one thread."""

import os
import subprocess
import sys
import time

import batches
from on_fluid import PLACE, ids, ragged, tag_scores

import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.collective import fleet

BATCH, STEPS, WARM_UP, ROUNDS = 64, 40, 3, 3


def work():
    fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
    cost = fluid.layers.linear_chain_crf(tag_scores(ids("words")), ids("tags"), "crfw")
    fleet.distributed_optimizer(fluid.optimizer.Adam(1e-3)).minimize(fluid.layers.mean(cost))
    executor, count = fluid.Executor(PLACE), fleet.worker_num()
    executor.run(fleet.startup_program)
    shards = list(batches.sentences(BATCH // count, STEPS * count))[fleet.worker_index() :: count]
    feeds = [{key: ragged(b[key], b["lengths"]) for key in ("words", "tags")} for b in shards]
    for step, feed in enumerate(feeds):
        if step == WARM_UP:
            start = time.perf_counter()
        executor.run(fleet.main_program, feed)
    if fleet.is_first_worker():
        print("ms", 1000 * (time.perf_counter() - start) / (STEPS - WARM_UP))


def milliseconds(count):
    launcher = [sys.executable, "-m", "paddle.distributed.launch", f"--nproc_per_node={count}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([*launcher, __file__, "work"], env=environment, text=True)
    return float(output.rpartition("ms ")[2].split()[0])


if __name__ == "__main__":
    if sys.argv[1:]:
        work()
    else:
        one, two = map(min, zip(*((milliseconds(1), milliseconds(2)) for _ in range(ROUNDS))))
        print(f"one worker {one:.1f} ms a batch, two workers {two:.1f} ms: {one / two:.2f}x")
