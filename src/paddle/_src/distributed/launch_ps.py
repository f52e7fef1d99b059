"""Start the servers and workers of a parameter-server job on this machine."""

import argparse

from paddle._src.distributed.processes import add_shared_arguments, count, free_ports, run_job


def launch() -> int:
    parser = argparse.ArgumentParser("python -m paddle.distributed.launch_ps", description=__doc__)
    parser.add_argument("--worker_num", type=count, default=2, help="how many workers")
    parser.add_argument("--server_num", type=count, help="how many servers: 2, or all --endpoints")
    parser.add_argument("--start_port", type=int, help="the first server's: by default a free one")
    parser.add_argument("--endpoints", default="", help="the servers' host:port, with commas")
    # The original takes these two and does not read them: --endpoints places the servers.
    parser.add_argument("--cluster_node_ips", help=argparse.SUPPRESS)
    parser.add_argument("--node_ip", help=argparse.SUPPRESS)
    add_shared_arguments(parser, log_dir="logs")
    options = parser.parse_args()
    first, wanted = options.start_port, options.server_num or 2
    ports = range(first, first + wanted) if first else free_ports(wanted)
    servers = options.endpoints.replace(",", " ").split() or [f"127.0.0.1:{n}" for n in ports]
    if len(servers) < (options.server_num or 0):
        parser.error(f"--server_num is {options.server_num}, but --endpoints lists {len(servers)}")
    shared = {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(servers),
        "PADDLE_TRAINERS_NUM": str(options.worker_num),
    }
    roles = {}
    for index, endpoint in enumerate(servers[: options.server_num]):
        host, _, port = endpoint.rpartition(":")
        # As in the original, the workers get the last server's.
        shared |= {"POD_IP": host, "PADDLE_PORT": port}
        roles[f"serverlog.{index}"] = shared | {"TRAINING_ROLE": "PSERVER"}
    for index in range(options.worker_num):
        worker = {"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": str(index)}
        roles[f"workerlog.{index}"] = shared | worker
    return run_job(options, roles, options.worker_num)
