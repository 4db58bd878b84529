"""The heads, the classic learners and the papers' presets, through the real learner and loop."""

import copy
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CONTINUOUS,
    CPU,
    QUICK,
    VECTOR,
    batch_of,
    finish,
    learner_of,
    loop_of,
    loss_and_gradients,
    names,
    outcome_of,
    q_values_of,
    sets,
)
from torch import tensor

from dqn_cli import load_config
from dqn_cli.config.presets import preset_files
from dqn_cli.config.yaml_io import read_file
from dqn_cli.learning.loss import noisy_passes
from dqn_cli.training.loop import Loop

PAPERS = [name for name, path in preset_files().items() if " et al., " in path.read_text().partition("\n")[0]]
PAPERS.remove("classic-naf")
TOY = (*QUICK, "network.hidden=[32, 32]", "optimizer={lr: 0.01, lr_end: 0}", "exploration.epsilon_end=1")


def learnt(env, steps, *overrides):
    learner = "learner={gamma: 0.5, n_step: 1, target_every: 100, batch_size: 64, update_every: 4}"
    loop = loop_of(*TOY, f"env={env}", f"steps={steps}", "replay.capacity=10000", learner, *overrides)
    finish(loop)
    return loop.agent.learner.online


def states(*counts):
    return np.array(counts, np.float32).reshape(-1, 1, 1)


def test_the_categorical_head_learns_the_known_distribution():
    network = learnt("Gamble-v0", 4000, "network={head: categorical, atoms: 21, v_min: -10, v_max: 10, dueling: true}")
    expected = np.zeros((2, 2, 21))
    # The gamble is worth 5 and so is taken. From the first state it is seen discounted, as ±5.
    expected[0, :, 5], expected[0, :, 15] = 0.25, 0.75
    expected[1, 0, 12], expected[1, 1, 0], expected[1, 1, 20] = 1, 0.25, 0.75
    np.testing.assert_allclose(network.values(states(0, 1)).log_probabilities.exp(), expected, atol=0.05)


@pytest.mark.parametrize("head", ["head: quantile, atoms: 8", "head: implicit"])
def test_the_quantile_heads_learn_the_known_distribution(head):
    values = learnt("Gamble-v0", 5000, f"network={{{head}}}").values(states(0, 1))
    fractions = values.fractions[0].numpy()
    # The Huber loss rounds the step at a quarter off, by up to its kappa of 1 at each backup.
    is_clear = abs(fractions - 0.25) > 0.15
    gamble = np.where(fractions < 0.25, -10, 10)[is_clear]
    expected = [[gamble / 2, gamble / 2], [np.full_like(gamble, 2), gamble]]
    np.testing.assert_allclose(values.atoms[..., is_clear], expected, atol=1.5)


def test_iqn_without_double_q_selects_and_scores_with_separate_fractions():
    learner, batch = learner_of(VECTOR, "network.head=implicit", "learner.double=false"), batch_of(VECTOR, size=200)
    sample = learner.with_noise(batch)
    [(loss, _)] = learner.backend.gradients(learner.objective, learner.target, [sample])
    inputs = learner.target.inputs(batch.next_observations)
    scorer, selector = (
        learner.target(inputs, {"head": torch.tensor(sample[1][name]["head"])}).q_values().numpy()
        for name in ("target", "selector")
    )
    assert (scorer.argmax(axis=1) != selector.argmax(axis=1)).any()
    expected = batch.returns + batch.discounts * scorer[np.arange(200), selector.argmax(axis=1)]
    np.testing.assert_allclose(loss.td_targets, expected, atol=1e-5)


def test_noisy_layers_learn_the_known_values():
    network = learnt("Chain-v0", 4000, "network.noisy=true", "exploration.with_noisy_layers=true")
    np.testing.assert_allclose(q_values_of(network, states(0, 1, 2)), [[0.1, 0.25], [0.1, 0.5], [0.1, 1]], atol=0.04)


def test_munchausen_learns_its_known_fixed_point():
    network = learnt("Chain-v0", 4000, "learner={munchausen: true, munchausen_tau: 0.1, munchausen_alpha: 0.5}")
    expected = np.zeros((3, 2))
    for _ in range(200):
        soft_values = 0.1 * np.log(np.exp(expected / 0.1).sum(axis=1))
        plain = [[0.1, 0.5 * soft_values[1]], [0.1, 0.5 * soft_values[2]], [0.1, 1]]
        expected = plain + 0.5 * (expected - soft_values[:, None]).clip(-1, 0)
    assert expected[2, 0] == pytest.approx(-0.4)
    np.testing.assert_allclose(q_values_of(network, states(0, 1, 2)), expected, atol=0.04)


def test_naf_learns_the_known_values_actions_and_curvature():
    values = learnt("Aim-v0", 4000, "network.head=naf", "exploration.noise_end=0.5").values(states(0, 1))
    np.testing.assert_allclose(values.value, [[1.5], [1]], atol=0.03)
    np.testing.assert_allclose(values.mu, [[1, 2], [1, 2]], atol=0.05)
    np.testing.assert_allclose(values.lower @ values.lower.mT, [[[0.2, 0.1], [0.1, 0.2]]] * 2, atol=0.02)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_naf_acts_within_its_bounds_and_peaks_at_its_value(scale):
    observations = (batch_of(CONTINUOUS, size=200).observations - 1.5) * scale
    values = learner_of(CONTINUOUS, "network.head=naf").online.values(observations)
    assert ((values.mu >= tensor([-2, 0])) & (values.mu <= tensor([2, 5]))).all()
    assert torch.equal(values.returns_of(values.mu).mean(), values.value[:, 0])
    assert (values.returns_of(values.mu + 0.5).mean() <= values.value[:, 0]).all()
    assert (values.lower[:, 0, 1] == 0).all()
    assert ((values.lower @ values.lower.mT)[:, 0, 1] != 0).all()


@pytest.mark.parametrize(("spec", "head"), [(VECTOR, "scalar"), (CONTINUOUS, "naf")])
def test_the_value_bonus_subtracts_its_multiple_of_the_mean_prediction(spec, head):
    (plain, _), (with_bonus, _) = (
        loss_and_gradients(learner_of(spec, f"network.head={head}", f"learner.value_bonus={bonus}"), batch_of(spec))
        for bonus in (0, 0.5)
    )
    assert with_bonus.total.item() == pytest.approx((plain.total - 0.5 * plain.q_values.mean()).item())


@pytest.mark.parametrize("teacher", ["target", "online"])
def test_the_munchausen_bonus_is_of_the_chosen_networks_policy(teacher):
    learner = learner_of(VECTOR, f"learner={{munchausen: true, munchausen_tau: 1, munchausen_network: {teacher}}}")
    learner.target.load_state_dict(learner_of(VECTOR, seed=1).online.state_dict())
    batch = dataclasses.replace(batch_of(VECTOR), discounts=np.zeros(8, np.float32))
    log_policy = tensor(q_values_of(getattr(learner, teacher), batch.observations)).log_softmax(dim=1).numpy()
    bonus = 0.9 * log_policy[np.arange(8), batch.actions].clip(-1, 0)
    np.testing.assert_allclose(loss_and_gradients(learner, batch)[0].td_targets, batch.returns + bonus, atol=1e-5)


@pytest.mark.parametrize(
    ("setting", "has_own_pass"),
    [
        ("learner.double=true", False),
        ("learner.munchausen_network=target", True),
        ("learner.shift_pixels=2", True),
        ("network.noisy=true", True),
        ("network.head=implicit", True),
        ("network={torso: impala, spectral_norm: true}", True),
    ],
)
def test_the_munchausen_bonus_takes_a_pass_only_where_that_could_differ_from_the_first(setting, has_own_pass):
    config = load_config("pong", ["learner={munchausen: true, munchausen_network: online}", setting])
    assert ("munchausen" in noisy_passes(config)) == has_own_pass


@pytest.mark.parametrize(("reward", "scale"), [(-200, 600), (0.1, 1)])
def test_values_are_scaled_by_the_warm_ups_rewards_in_both_networks(reward, scale):
    loop = loop_of(*QUICK, "steps=60", "optimizer.lr=0", "network.scale_values=true", f"env.kwargs.reward={reward}")
    before = q_values_of(loop.agent.learner.online, states(1))
    finish(loop)
    for network in (loop.agent.learner.online, loop.agent.learner.target):
        np.testing.assert_allclose(q_values_of(network, states(1)), scale * before, rtol=1e-5)


def mlp(weights, *layers, inputs):
    for layer in layers[:-1]:
        inputs = (weights[f"{layer}.weight"] @ inputs + weights[f"{layer}.bias"]).relu()
    return weights[f"{layers[-1]}.weight"] @ inputs + weights[f"{layers[-1]}.bias"]


def stream(weights, name, state):
    return mlp(weights, "trunk.0", f"head.{name}.hidden.0", f"head.{name}.output", inputs=state)


def plain_q(weights, state):
    return stream(weights, "outputs.streams.0", state)


def dueling_q(weights, state):
    advantages = stream(weights, "outputs.streams.1", state)
    return stream(weights, "outputs.streams.0", state) + advantages - advantages.mean()


def discrete_error(q):
    return lambda online, target, s, a, r, mask, after: r + 0.99 * mask * q(target, after).max() - q(online, s)[a]


def naf_error(online, target, s, a, r, mask, after):
    outputs, reach = stream(online, "outputs", s), tensor([2, 2.5])
    mu = tensor([0, 2.5]) + reach * outputs[1:3].sin()
    lower = torch.stack([outputs[3].exp(), tensor(0), outputs[5], outputs[6].exp()]).reshape(2, 2) / reach[:, None]
    q = outputs[0] - 0.5 * (a - mu) @ lower @ lower.T @ (a - mu)
    return r + 0.99 * mask * stream(target, "outputs", after)[0] - q


def huber(error):
    return error**2 / 2 if abs(error) < 1 else abs(error) - 0.5


def clip_values(gradients):
    assert max(g.abs().max() for g in gradients) > 1, "clipping has to matter"
    return [g.clamp(-1, 1) for g in gradients]


def clip_norm(limit):
    def clip(gradients):
        norm = sum((g**2).sum() for g in gradients) ** 0.5
        assert norm > limit, "clipping has to matter"
        return [g * limit / norm for g in gradients]

    return clip


@dataclasses.dataclass
class Formula:
    error: object
    loss: object
    clip: object
    lr: float
    eps: float = 1e-8
    priority: object = None
    tau: float = 0


CLASSICS = {
    "classic-dqn": Formula(discrete_error(plain_q), huber, clip_values, lr=5e-4),
    "classic-vector": Formula(discrete_error(plain_q), huber, list, lr=5e-4),
    # At step 40 of 100, the rate has fallen by two fifths.
    "classic-dueling": Formula(discrete_error(dueling_q), torch.square, clip_norm(10), lr=3e-4, eps=1e-5),
    "classic-prioritized": Formula(
        discrete_error(plain_q), huber, clip_values, lr=1.5625e-5, eps=1.5e-4, priority=lambda e: huber(e) + 0.01
    ),
    "classic-naf": Formula(naf_error, torch.square, clip_norm(1), lr=1e-3, priority=abs, tau=0.005),
}


@pytest.mark.parametrize("name", CLASSICS)
def test_one_update_of_a_classic_learner_equals_its_formula(name, monkeypatch):
    formula, env = CLASSICS[name], "Aim-v0" if name == "classic-naf" else "Chain-v0"
    small = ("network.hidden=[8, 8]", "learner={learning_starts: 39, batch_size: 16}", "replay.capacity=100")
    loop = Loop(load_config(name, [f"env={{id: {env}, num_envs: 1}}", "steps=100", *small]), CPU)
    loop.start()
    while loop.step < 39:
        loop.advance()
    # Large weights make the clipping bite, and the target network differs from the online one.
    generator = torch.Generator().manual_seed(0)
    for weight in (*loop.agent.learner.online.parameters(), *loop.agent.learner.target.parameters()):
        weight.data.normal_(0, 0.5 if name == "classic-naf" else 2, generator=generator)
    loop.agent.replay.prioritize(loop.agent.replay.sample(16, 1).slots, np.arange(16.0))
    online, target = (
        copy.deepcopy(dict(net.named_parameters())) for net in (loop.agent.learner.online, loop.agent.learner.target)
    )
    masses_before = copy.deepcopy(loop.agent.replay.state_dict()["sampler"].get("masses"))
    batches, sample = [], loop.agent.replay.sample
    monkeypatch.setattr(
        loop.agent.replay, "sample", lambda *arguments: batches.append(sample(*arguments)) or batches[-1]
    )
    loop.advance()

    (batch,) = batches
    assert set(batch.discounts.tolist()) == {0, np.float32(0.99).item()}
    rows = zip(
        batch.observations, batch.actions, batch.returns, batch.discounts > 0, batch.next_observations, strict=True
    )
    errors = [
        formula.error(online, target, tensor(s[0]), tensor(a), r.item(), int(m), tensor(n[0])) for s, a, r, m, n in rows
    ]
    weights = np.ones(16)
    assert name != "classic-vector" or len(set(batch.slots)) == 16
    if formula.priority:
        # Beta has risen from 0.4 by two fifths of the way to 1.
        weights = (masses_before[batch.slots] / masses_before.sum()) ** -0.64
        weights /= weights.max()
        stored = loop.agent.replay.state_dict()["sampler"]["masses"][batch.slots] ** (1 / loop.config.replay.alpha)
        assert stored == pytest.approx([formula.priority(error).item() for error in errors], rel=1e-4, abs=1e-5)
    assert (weights.min() < 1) == loop.config.replay.prioritized
    loss = sum(weight * formula.loss(error) for weight, error in zip(weights.tolist(), errors, strict=True)) / 16
    assert loop.agent.learner.take_statistics()["loss"] == pytest.approx(loss.item(), rel=1e-5)
    gradients = formula.clip(torch.autograd.grad(loss, list(online.values())))
    moments = loop.agent.learner.optimizer.state_dict()
    for index, ((key, weight), gradient) in enumerate(zip(online.items(), gradients, strict=True)):
        # Adam's first step all but hides the gradient's size, which its first moment shows.
        np.testing.assert_allclose(moments["means"][index], 0.1 * gradient, rtol=1e-3, atol=1e-6)
        new = weight - formula.lr * gradient / (gradient.abs() + formula.eps)
        torch.testing.assert_close(loop.agent.learner.online.get_parameter(key), new, atol=1e-6, rtol=0)
        torch.testing.assert_close(loop.agent.learner.target.get_parameter(key), target[key].lerp(new, formula.tau))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", "network={head: categorical, noisy: true, dueling: true, separate_streams: true}"),
        ("CartPole-v1", "network={head: quantile}"),
        ("CartPole-v1", "network={head: implicit, noisy: true}"),
        ("Pendulum-v1", "env.max_episode_steps=30"),
    ],
)
def test_every_head_resumes_exactly_evaluates_and_plays(dqn, env, settings):
    horizons = (
        "exploration.decay_steps=200",
        "optimizer={lr: 1e-3, lr_end: null}",
        "replay={prioritized: true, beta_steps: 200}",
    )
    train = (
        "train",
        "--env",
        env,
        "--device",
        "cpu",
        *sets(*QUICK, settings, *horizons, "eval={every: 100, episodes: 1}"),
    )
    for folder, steps in (("whole", 200), ("halves", 100), ("halves", 200)):
        assert dqn(*train, "--run-dir", folder, "--steps", steps, "--json").json["steps"] == steps
    np.testing.assert_equal(outcome_of("halves")["loop"], outcome_of("whole")["loop"])
    (score,) = dqn("eval", "--checkpoint", "whole", "--episodes", 1, "--json").json["returns"]
    assert f"score {score:,.6g} " in dqn("play", "--checkpoint", "whole", "--fps", 10_000).out


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("Pendulum-v1", "network.dueling=true", "network.dueling NAF"),
        ("Pendulum-v1", "learner.munchausen=true", "learner.munchausen NAF"),
        ("Pendulum-v1", "network.head=quantile", "network.head quantile discrete"),
        ("Pendulum-v1", "env.action_mask=true", "env.action_mask discrete"),
        ("CartPole-v1", "network.head=naf", "network.head naf continuous"),
        ("CartPole-v1", "network={head: categorical, v_min: 200, v_max: 100}", "network.v_min network.v_max"),
        ("CartPole-v1", "network={head: categorical, atoms: 1}", "network.atoms 2"),
        ("CartPole-v1", "network.torso=nature", "network.torso nature images"),
        ("CartPole-v1", "network.center_pixels=true", "network.center_pixels images"),
        ("CartPole-v1", "network.width=2", "network.width mlp"),
        ("CartPole-v1", "learner.shift_pixels=4", "learner.shift_pixels images"),
        ("CartPole-v1", "exploration={decay: exponential, epsilon_end: 0}", "exploration.epsilon_end exponential"),
        ("ALE/Pong-v5", "network.spectral_norm=true", "network.spectral_norm impala"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(dqn, env, settings, reason):
    assert names(dqn("train", "--env", env, *sets(settings)).refusal, reason)
    assert not Path("runs").exists()


def test_a_distributional_head_refuses_the_squared_error(dqn):
    assert names(
        dqn("train", "--config", "classic-dueling", *sets("network.head=implicit")).refusal, "learner.loss mse implicit"
    )


@pytest.mark.parametrize("name", PAPERS)
def test_a_papers_preset_works_on_another_environment(name):
    assert load_config(name, ["env=CartPole-v1"]).network.torso == "mlp"


def test_retuning_the_atari_defaults_cannot_change_a_papers_preset():
    defaults, papers = (read_file(preset_files()[name]).origins.keys() for name in ("atari", "nature-dqn"))
    assert defaults - papers == set()
