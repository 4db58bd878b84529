"""Runs a two-node Ray cluster on loopback, and prints its address. A line on standard input kills the second node."""

import contextlib
import signal
import sys

import psutil

from dqn_cli.experiments.running.ray_executor import keep_ray_to_this_machine

keep_ray_to_this_machine()

from ray.cluster_utils import Cluster  # noqa: E402

NODE = {"num_cpus": 1, "memory": 2 * 10**9, "object_store_memory": 80 << 20}
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}

cluster = Cluster(
    True, head_node_args={**NODE, "include_dashboard": False, "no_monitor": True, "_system_config": QUICK_TO_NOTICE}
)
second = cluster.add_node(**NODE)
print(cluster.address, flush=True)
for _ in sys.stdin:
    raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
    for process in (raylet, *raylet.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    print("killed", flush=True)
cluster.shutdown()
