"""Runs this machine's processes of a job, and ends them all if one fails."""

import argparse
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from refluid.activation import activate

# For each process, the name of its log and the variables that it gets.
Roles = Mapping[str, Mapping[str, str]]
_SECONDS_TO_STOP = 10


def add_shared_arguments(parser: argparse.ArgumentParser, log_dir: str | None) -> None:
    parser.add_argument("--log_dir", default=log_dir, help="a folder for each process's output")
    parser.add_argument(
        "--max_restarts", type=int, default=0, help="how often to start a failed job again"
    )
    # The original's options for its own messages.
    parser.add_argument("--print_config", help=argparse.SUPPRESS)
    parser.add_argument("--log_level", help=argparse.SUPPRESS)
    parser.add_argument("training_script", help="the Python file that each process runs")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER, help="its arguments")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def free_ports(wanted: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(wanted)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def run_job(options: argparse.Namespace, roles: Roles, workers: int) -> int:
    """The exit status of the job's last attempt. The `workers` share this machine's cores."""
    if not Path(options.training_script).exists():
        sys.exit(f"there is no file {options.training_script}")
    activate()
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores // workers, 1)))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    command = [sys.executable, "-u", "--", options.training_script, *options.training_script_args]
    status = _attempt(command, roles, options.log_dir)
    for restart in range(1, options.max_restarts + 1):
        if status:
            print(f"restart {restart} of {options.max_restarts}", file=sys.stderr)
            status = _attempt(command, roles, options.log_dir)
    return status


def _attempt(command: Sequence[str], roles: Roles, log_dir: str | None) -> int:
    with ExitStack() as stack:
        running = {}
        for name, variables in roles.items():
            log = None
            if log_dir:
                Path(log_dir).mkdir(parents=True, exist_ok=True)
                log = stack.enter_context(Path(log_dir, name).open("ab"))
            environment = {**os.environ, **variables}
            running[name] = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            stack.callback(_stop, running[name])
        deadline = math.inf
        while running and time.monotonic() < deadline:
            time.sleep(0.1)
            if all(roles[name].get("TRAINING_ROLE") == "PSERVER" for name in running):
                # Servers do not return by themselves if the workers never joined them.
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_STOP)
            for name, process in list(running.items()):
                if status := process.poll():
                    who = name.replace("log.", " ")
                    where = f": see {Path(log_dir, name)}" if log_dir else ""
                    print(f"{who} ended with status {status}{where}", file=sys.stderr)
                    return status if status > 0 else 128 - status
                if status == 0:
                    del running[name]
    return 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_STOP)
    process.kill()
    process.wait()
