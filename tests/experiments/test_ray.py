import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ALL_EXAMPLES, QUICK, has_logged_past, outcome_of, sets, spawn, wait_until

LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
SETTINGS = (*QUICK, "env=toy_envs:Gated-v0", "device=cpu", "steps=400", "eval.episodes=1", "checkpoint.every=100")


def listening_addresses(process):
    family = psutil.Process(process.pid)
    sockets = (each for member in (family, *family.children(recursive=True)) for each in member.net_connections())
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.very_slow
def test_a_sweep_survives_the_death_of_a_node_with_the_weights_of_a_local_one(dqn, monkeypatch):
    # The runs wait at step 240 until the gate opens, so the node dies in mid-run on any machine.
    settings = sets(*SETTINGS, f"env.kwargs.gate={json.dumps(str(Path('open').absolute()))}")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    script = [sys.executable, Path(__file__).with_name("ray_cluster.py")]
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        sweep = spawn("sweep", "--out", "ray", "--seeds", "0-1", "--ray", address, *settings, env=LOOPBACK)
        try:
            wait_until(lambda: all(has_logged_past(f"ray/base/seed-{seed}", 200) for seed in (0, 1)), sweep)
            assert listening_addresses(cluster) == {"127.0.0.1"}
            print(file=cluster.stdin, flush=True)
            assert cluster.stdout.readline() == "killed\n"
        finally:
            Path("open").touch()
            output, errors = sweep.communicate()
    assert (sweep.returncode, output.splitlines()[0]) == (0, "2 of 2 runs are finished."), errors
    assert sorted(log.read_text().count("Resuming from step 200") for log in Path("ray/base").glob("*.log")) == [0, 1]
    assert dqn("sweep", "--out", "local", "--seeds", "0-1", *settings).status == 0
    for seed in (0, 1):
        np.testing.assert_equal(outcome_of(f"ray/base/seed-{seed}"), outcome_of(f"local/base/seed-{seed}"))


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.very_slow
def test_a_local_ray_runs_plug_ins_listens_on_loopback_has_no_api_server_and_saves_on_a_signal():
    settings = sets(*QUICK, *ALL_EXAMPLES, "env=CartPole-v1", "device=cpu", "steps=1e6", "eval.episodes=1")
    sweep = spawn("sweep", "--out", "out", "--seeds", 0, "--ray", "local", *settings)
    try:
        wait_until(lambda: has_logged_past("out/base/seed-0", 60), sweep)
        family = psutil.Process(sweep.pid).children(recursive=True)
        assert listening_addresses(sweep) == {"127.0.0.1"}
        # That is the process which would ask the cloud metadata addresses.
        assert not any(word.endswith("dashboard.py") for member in family for word in member.cmdline())
    finally:
        sweep.send_signal(signal.SIGTERM)
        errors = sweep.communicate()[1]
    record = json.loads(Path("out/base/seed-0/run.json").read_text())
    assert (sweep.returncode, record["status"], record["checkpoint_step"]) == (143, "interrupted", record["step"]), (
        errors
    )
