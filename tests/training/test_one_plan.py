"""A command probes its environment and reads its log once, and carries both forwards."""

import pickle
from collections import Counter

import numpy as np
import pytest
from helpers import QUICK, sets

from dqn_cli import load_config
from dqn_cli.config import loading
from dqn_cli.data import log
from dqn_cli.envs import factory
from dqn_cli.training.inputs import Prober

SHORT = (*QUICK, "backend=eager", "threads=1", "eval.episodes=1", "data.first_updates=2")
ENV, LOG = "env=CartPole-v1", "data.path=log.npz"


@pytest.fixture
def calls(monkeypatch):
    """By what a probe, a pass through a log and a check of the rules begin with, whoever asks for them."""
    rows, counts = np.arange(60), Counter()
    observations = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32) / 100
    np.savez("log.npz", observations=observations, actions=rows % 2, rewards=rows * 0 + 1, terminals=rows % 20 == 19)

    def count(module, name, label):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: counts.update([label]) or real(*given))

    count(factory, "reload_if_changed", "probes")
    count(log, "scan", "reads")
    count(loading, "conflicts", "validations")
    return counts


@pytest.mark.parametrize(
    ("settings", "probes", "reads"),
    [
        ((ENV,), 1, 0),
        (("env={id: Taxi-v4, max_episode_steps: 5}",), 1, 0),
        ((ENV, LOG), 1, 1),
        ((ENV, LOG, "data.use=demonstrations"), 1, 1),
        ((LOG,), 0, 1),
    ],
    ids=["plain", "a mask is found", "prefill", "demonstrations", "only a log"],
)
def test_a_run_and_its_resume_each_look_once(dqn, calls, settings, probes, reads):
    assert dqn("train", "--run-dir", "run", "--steps", 40, *sets(*SHORT, *settings)).status == 0
    assert (calls["probes"], calls["reads"]) == (probes, reads)
    assert dqn("train", "--resume", "run", "--steps", 80).status == 0
    assert (calls["probes"], calls["reads"]) == (2 * probes, 2 * reads)


def test_a_new_runs_config_is_checked_once(dqn, calls):
    assert dqn("train", "--steps", 8, *sets(*SHORT, ENV, "eval.every=0")).status == 0
    assert calls["validations"] == 1


def test_the_runs_of_a_sweep_share_one_look(calls):
    prober = Prober()
    for weight in (1, 2):
        settings = [ENV, LOG, "data.use=offline", f"data.weight={weight}", f"env.num_envs={weight}", f"seed={weight}"]
        prober.inputs(prober.resolve(loading.read_sources(None, settings)))
    assert (calls["probes"], calls["reads"]) == (1, 1)
    prober.inputs(prober.resolve(loading.read_sources(None, [*settings, "env.clip_rewards=true"])))
    assert (calls["probes"], calls["reads"]) == (2, 2)


@pytest.mark.usefixtures("calls")
def test_a_log_can_be_sent_to_another_rank():
    sent = pickle.loads(pickle.dumps(Prober().inputs(load_config(None, [ENV, LOG])))).log
    assert sum(len(pieces.actions) for pieces in sent.pieces()) == 60
