"""Data-parallel training on gloo. The ranks get what torchrun gives them, but a store that listens on loopback only."""

import json
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ALL_EXAMPLES,
    CPU,
    VECTOR,
    batch_of,
    config_of,
    curves,
    has_logged_past,
    read_csv,
    sets,
    spawn,
    wait_until,
)
from torch import distributed

import dqn_cli
from dqn_cli.agent.learner import Learner
from dqn_cli.core.ranks import Ranks
from dqn_cli.networks.network import build_network
from dqn_cli.runs.checkpoints import damage_in
from dqn_cli.runs.directory import RunDirectory

SETTINGS = sets(
    "env={id: toy_envs:Chain-v0, num_envs: 25}",
    "network.hidden=[16]",
    "learner={learning_starts: 100, batch_size: 16, update_every: 25, target_every: 100}",
    "optimizer={name: soap, lr: 0.01, lr_end: null}",
    "exploration.decay_steps=5000",
    "replay={capacity: 5000, prioritized: true, beta_steps: 5000}",
    "eval={every: 1e6, episodes: 2}",
)
TRAIN = ("train", "--device", "cpu", *SETTINGS, "--json", "--run-dir")


class TwoRanks:
    def __init__(self, *arguments):
        listener = socket.create_server(("127.0.0.1", 0))
        host, port = listener.getsockname()[:2]
        self.store = distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        shared = {"MASTER_ADDR": host, "MASTER_PORT": str(port), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        shared |= {
            "TORCHELASTIC_RUN_ID": "test",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "TORCHELASTIC_RESTART_COUNT": "0",
        }
        shared |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        self.processes = [spawn(*arguments, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]

    def finish(self):
        (output, self.errors), (silence, _) = (process.communicate() for process in self.processes)
        assert silence == ""
        return json.loads(output)


def learners(run):
    checkpoint = RunDirectory(Path(run)).checkpoints.newest_first()[0]
    return [checkpoint.state(rank)["loop"] for rank in (0, 1)]


@pytest.mark.slow
@pytest.mark.posix
def test_two_ranks_learn_hold_the_same_weights_and_resume_exactly_after_a_signal_to_one(dqn, monkeypatch):
    # Torch would ask a name server what the loopback address is called.
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")
    first = TwoRanks(*TRAIN, "run", "--steps", "1e6")
    wait_until(lambda: has_logged_past("run", 300), first.processes[0])
    for number in (signal.SIGUSR1, signal.SIGTERM):
        first.processes[1].send_signal(number)
    stopped = first.finish()
    assert (stopped["status"], first.processes[0].returncode) in [
        ("interrupted", 128 + signal.SIGUSR1),
        ("interrupted", 143),
    ]
    assert "trained by 2 rank(s)" in dqn("train", "--resume", "run", "--trust-code").refusal

    steps = stopped["steps"] + 2000
    second = TwoRanks(*TRAIN, "run", "--steps", steps)
    result = second.finish()
    assert (result["status"], result["resumed_from_step"]) == ("finished", stopped["steps"]), second.errors
    assert "not exact" not in second.errors
    assert dqn_cli.evaluate("run", 2, trust_code=True).mean == 1
    own, other = learners("run")
    for part in ("online", "target", "optimizer", "calibration"):
        np.testing.assert_equal(own["learner"][part], other["learner"][part])
    assert not np.array_equal(own["replay"]["frames"]["frames"], other["replay"]["frames"]["frames"])
    steps_in_episodes = sum(row["length"] for row in read_csv(Path("run/episodes.csv")))
    assert steps_in_episodes + sum(loop["scorekeeper"]["lengths"].sum() for loop in (own, other)) == result["steps"]
    logged = curves("run")
    assert {f"rank{rank}/{name}" for rank in (0, 1) for name in ("loss", "q_mean", "lr")} <= logged.keys()
    assert logged["rank0/loss"] != logged["rank1/loss"]

    TwoRanks(*TRAIN, "unbroken", "--steps", steps).finish()
    np.testing.assert_equal(learners("unbroken"), [own, other])
    checkpoint = RunDirectory(Path("run")).checkpoints.newest_first()[0].path
    (checkpoint / "rank-1/state.json").unlink()
    assert damage_in(checkpoint) == "rank-1/state.json is missing"


@pytest.mark.slow
@pytest.mark.posix
def test_two_ranks_keep_the_weights_of_plug_ins_equal(monkeypatch):
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")
    ranks = TwoRanks(*TRAIN, "run", "--steps", 400, *sets(*ALL_EXAMPLES, "replay.prioritized=false"))
    assert ranks.finish()["updates"] > 0, ranks.errors
    own, other = learners("run")
    np.testing.assert_equal(own["plugins"], other["plugins"])
    np.testing.assert_equal(own["learner"]["online"], other["learner"]["online"])
    assert own["plugins"] and own["learner"]["extra_losses"]["rng"] != other["learner"]["extra_losses"]["rng"]


@pytest.mark.slow
@pytest.mark.posix
def test_two_ranks_learn_from_the_table_that_the_first_has_read(monkeypatch):
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")
    Path("log.csv").write_text("x,move,pay\n" + "".join(f"{row / 60},{row % 2},{row % 3}\n" for row in range(60)))
    data = "data={path: log.csv, columns: {observations: [x], action: move, reward: pay}}"
    ranks = TwoRanks("train", "--json", "--run-dir", "run", "--steps", 64, *sets(data, "backend=eager", "device=cpu"))
    assert ranks.finish()["updates"] > 0, ranks.errors
    np.testing.assert_equal(*(loop["learner"]["online"] for loop in learners("run")))


def learner_among(ranks, *overrides, seed=0):
    config, rng = config_of("network.hidden=[16]", *overrides), np.random.default_rng(seed)
    return Learner(config, build_network(config.network, VECTOR, rng, CPU.device), CPU, rng, ranks)


def test_gradients_are_shared_before_they_are_clipped():
    ranks, shared = Ranks(), []
    ranks.average = lambda gradients: shared.extend(gradient.fill_(5) for gradient in gradients)
    learner_among(ranks, "optimizer={clip_norm: 1}").update(batch_of(VECTOR), [0])
    gradients = torch.cat([gradient.flatten() for gradient in shared])
    assert gradients.tolist() == pytest.approx([len(gradients) ** -0.5] * len(gradients))


def test_a_rank_that_has_drifted_takes_rank_0s_weights_and_axes_when_they_move():
    first, other, sent = Ranks(), Ranks(), []
    first.copy_from_first = sent.append
    other.copy_from_first = lambda tensors: torch._foreach_copy_(tensors, sent.pop())
    learners = [learner_among(ranks, "optimizer.name=soap", seed=seed) for seed, ranks in enumerate((first, other))]
    for step in range(8):
        for learner in learners:
            learner.update(batch_of(VECTOR, step), [step])
    for part in ("online", "optimizer"):
        np.testing.assert_equal(*(learner.state_dict()[part] for learner in learners))
