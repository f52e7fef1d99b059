"""The environment variables that tell a worker its place in a job."""

import os
from collections.abc import Sequence


def worker_variables(rank: int, endpoints: Sequence[str], gpu: str) -> dict[str, str]:
    return {
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(len(endpoints)),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "FLAGS_selected_gpus": gpu,
    }


def adopt_torchrun() -> None:
    """In a process that torchrun started, set the variables as `launch` would."""
    given = os.environ
    if "PADDLE_TRAINER_ENDPOINTS" in given or not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= {*given}:
        return
    # Only the first endpoint is listened on, and torchrun does not tell the other machines' names.
    endpoint = f"{given['MASTER_ADDR']}:{given.get('MASTER_PORT', '29500')}"
    gpu = given.get("FLAGS_selected_gpus") or given.get("LOCAL_RANK", "0")
    given.update(worker_variables(int(given["RANK"]), [endpoint] * int(given["WORLD_SIZE"]), gpu))
