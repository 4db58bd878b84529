"""Each part of an explanation, on policies whose right explanation is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import VECTOR, choices, config_of, image_spec
from hypothesis import given
from hypothesis import strategies as st

from dqn_cli.agent.memory import Memory
from dqn_cli.core.actions import ContinuousActions
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.networks.network import build_network
from dqn_cli.reporting.explanation import maps, trees
from dqn_cli.reporting.explanation.features import Entry, features_of
from dqn_cli.reporting.explanation.importance import importances
from dqn_cli.reporting.explanation.probe import Probe
from dqn_cli.reporting.explanation.saliency import saliency
from dqn_cli.reporting.explanation.states import States, states_of_log

ACTION = Entry("action", ("stop", "slow", "go"), 0)
A, B, C = np.random.default_rng(0).random((3, 4_000))
COLUMNS = [trees.Column("a", A), trees.Column("b", B), trees.Column("c", C)]


def shares_of(rule, actions=None, frame_stack=1):
    spec = EnvSpec(
        (Part("vector", (4,), "float32", "float32", names=tuple("abcd")),), frame_stack, actions or choices(2)
    )
    observations = np.random.default_rng(0).standard_normal((2_000, frame_stack, 4), np.float32)
    probe = Probe(lambda rows: 1 * rule(*rows[:, 0].T), spec)
    found = importances(probe, features_of(spec), States(observations, np.arange(2_000)))
    return {each.feature.name: each.share for each in found}


def test_a_linear_actions_importances_are_the_squares_of_its_weights():
    shares = shares_of(lambda a, b, c, d: (b + 2 * d - 3 * a)[:, None], ContinuousActions((-20.0,), (20.0,), (1,)))
    assert list(shares) == ["a", "d", "b", "c"]
    assert list(shares.values()) == pytest.approx([9 / 14, 4 / 14, 1 / 14, 0], abs=0.015)


@pytest.mark.parametrize("frame_stack", [1, 3])
def test_features_that_matter_only_together_and_only_in_an_old_frame_are_found(frame_stack):
    shares = shares_of(lambda a, b, c, d: b * d > 0, frame_stack=frame_stack)
    assert shares == pytest.approx({"a": 0, "b": 0.5, "c": 0, "d": 0.5}, abs=0.03)


@given(st.lists(st.tuples(st.integers(1, 5), st.booleans(), st.booleans()), min_size=1, max_size=8), st.integers(1, 4))
def test_a_logs_states_are_the_stacks_of_its_episodes_however_it_is_cut(pieces, frame_stack):
    blocks, wanted, episode, steps = [[]], [], [], 0
    for length, continues, ends_block in pieces:
        numbers = list(range(steps + 1, steps + length + 1))
        blocks[-1].append(([*numbers, -1], numbers, length, continues))
        for number in numbers:
            episode.append(number)
            wanted.append(([*[0] * frame_stack, *episode][-frame_stack:], len(episode) - 1))
        steps, episode, blocks = steps + length, episode if continues else [], blocks + [[]] * ends_block

    def read():
        for frames, actions, lengths, continues in (zip(*block, strict=True) for block in blocks if block):
            arrays = {"frames": np.concatenate(frames)[:, None], "actions": np.concatenate(actions)}
            yield SimpleNamespace(**arrays, lengths=np.array(lengths), continues=np.array(continues))

    spec = EnvSpec(VECTOR.parts, frame_stack, VECTOR.actions)
    states = states_of_log(SimpleNamespace(steps=steps, pieces=read), spec, needs_whole_episodes=False)
    assert list(zip(states.observations[..., 0].tolist(), states.ages.tolist(), strict=True)) == wanted
    assert states.logged_actions.tolist() == list(range(1, steps + 1))


def test_a_policy_with_memory_is_asked_with_what_it_would_remember():
    config, rng = config_of("network={hidden: [8], memory: gru, memory_size: 4}"), np.random.default_rng(0)
    network = build_network(config.network, VECTOR, rng, torch.device("cpu"))
    ages = np.array([0, 1, 2, 0, 0, 1, 2, 3, 4, 0, 1])
    observations, memory, wanted = rng.standard_normal((len(ages), 1, 1), np.float32), Memory(network, 1), []
    for age, observation in zip(ages, observations, strict=True):
        memory.forget([0] if age == 0 else [])
        wanted.append(memory.advance(observation[None]).q_values().numpy())
    probe = Probe(network, VECTOR)
    scores = probe.respond(observations, probe.memory_states(observations, ages)).scores
    np.testing.assert_allclose(scores, wanted, atol=1e-6)


def rules_of(branch, path=()):
    if not branch.branches:
        return {path: ACTION.describe(branch.action)}
    return {key: rule for each in branch.branches for key, rule in rules_of(each, (*path, each.condition)).items()}


def test_the_tree_finds_a_rule_and_writes_it_with_short_numbers():
    tree = trees.imitate(COLUMNS, ACTION, np.where(A > 0.4, 2, C > 0.75))
    assert rules_of(tree.root) == {("a > 0.4",): "go", ("a ≤ 0.4", "c > 0.75"): "slow", ("a ≤ 0.4", "c ≤ 0.75"): "stop"}
    assert (tree.agreement, tree.held_out, tree.baseline) == (1, 1_000, pytest.approx(0.6, abs=0.05))


def test_a_tree_gets_no_credit_for_steps_that_it_has_learnt_by_heart():
    rng = np.random.default_rng(0)
    columns = [trees.Column(str(index), rng.random(80).repeat(5)) for index in range(30)]
    assert trees.imitate(columns, ACTION, rng.integers(2, size=80).repeat(5)).agreement < 0.7


def test_a_departure_is_found_among_the_logs_random_actions():
    rng, chosen = np.random.default_rng(1), np.where((B > 0.2) & (B <= 0.5) & (C > 0.6), 2, 0)
    logged = np.where(rng.random(len(A)) < 0.1, rng.integers(3, size=len(A)), 0)
    [region] = trees.departures(COLUMNS, ACTION, chosen, logged)
    assert (sorted(region.conditions), region.logged, region.chosen) == (["0.2 < b ≤ 0.5", "c > 0.6"], 0, 2)
    assert (region.share, region.differs) == pytest.approx((0.12, 0.97), abs=0.02)
    assert trees.departures(COLUMNS, ACTION, 0 * chosen, logged) == []


def test_a_glitch_does_not_squeeze_the_map():
    scale = maps.scale_of("a", np.append(A, 9_999), is_category=False)
    assert (scale.ends, scale.cells[-1]) == (pytest.approx((0, 1), abs=0.01), -1)


@pytest.mark.parametrize(("shape", "channels_first"), [((60, 40, 3), False), ((3, 60, 40), True), ((60, 40), False)])
def test_the_heat_lies_on_the_object_that_decides_and_not_on_one_that_only_moves(shape, channels_first):
    spec, rng = image_spec(shape, 1, channels_first), np.random.default_rng(0)
    screens = np.zeros((200, 60, 40), np.uint8)
    screens[:, 45:47, 8:10], screens[:, 10:12, 30:32] = 255 * (rng.random((2, 200, 1, 1)) < 0.4)
    colour_axis = (1,) if channels_first else (3,) * (len(shape) - 2)
    observations = np.broadcast_to(np.expand_dims(screens, colour_axis), (200, *shape))[:, None].copy()
    pixel = (0, 45, 8) if channels_first else (45, 8, 0)[: len(shape)]
    probe = Probe(lambda rows: 1 * (rows[:, 0, *pixel] > 0), spec)
    found = saliency(probe, *features_of(spec), States(observations, np.arange(200)), np.zeros((200, 0)))
    rows, columns = np.nonzero(found.heat.sum(axis=0))
    assert (rows.mean(), columns.mean()) == pytest.approx((45, 8), abs=2)
    assert np.ptp(rows) < 12 and np.ptp(columns) < 12
