"""Plug-ins as a researcher meets them: what they see, what they change, and how their faults are told."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ALL_EXAMPLES,
    CONTINUOUS,
    CPU,
    EXAMPLES,
    PIXELS,
    QUICK,
    VECTOR,
    batch_of,
    config_of,
    curves,
    finish,
    learner_for,
    learner_of,
    loop_of,
    loss_and_gradients,
    outcome_of,
    q_values_of,
    read_csv,
    sets,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import dqn_cli
from dqn_cli import user_code
from dqn_cli.agent.plugins.state import load_states, saved_states
from dqn_cli.backends.choice import choose_compute
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.state_files import read_state, write_state
from dqn_cli.training.loop import Loop

TRAIN = ("train", "--env", "CartPole-v1", "--device", "cpu", *sets(*QUICK, "eval={every: 200, episodes: 2}"))
HORIZONS = ("exploration.decay_steps=100", "optimizer.decay_steps=400", "replay.beta_steps=400")


@pytest.fixture(autouse=True)
def seen():
    shutil.copy(Path(__file__).with_name("ideas.py"), "ideas.py")
    return lambda: user_code.import_source(f"{Path('ideas.py').absolute()}:seen").seen


@pytest.mark.parametrize(
    "settings",
    [
        ALL_EXAMPLES,
        (
            "learner.extra_losses=[./ideas.py:Drifting, ./ideas.py:penalty]",
            "exploration.rule=./ideas.py:Counting",
            "network.head=./ideas.py:linear_head",
            "callbacks=[./ideas.py:CountEpisodes]",
            "optimizer.name=soap",
        ),
    ],
    ids=["examples", "with state"],
)
def test_a_run_with_plug_ins_resumes_exactly(dqn, settings):
    for folder, steps in (("whole", 400), ("halves", 200), ("halves", 400)):
        outcome = dqn(*TRAIN, *sets(*settings, *HORIZONS), "--run-dir", folder, "--steps", steps)
        assert outcome.status == 0 and "not exact" not in outcome.err, outcome.err
    halves, whole = outcome_of("halves"), outcome_of("whole")
    for part in ("last", "best", "tables"):
        np.testing.assert_equal(halves[part], whole[part])
    np.testing.assert_equal(halves["loop"]["plugins"], whole["loop"]["plugins"])
    assert halves["curves"].get("callback/episodes") == whole["curves"].get("callback/episodes")


ENVIRONMENTS = ("dots_and_boxes", "filters", "inventory", "t_maze", "walkers")


def test_the_examples_are_short_and_import_nothing_of_dqn():
    files = set(EXAMPLES.glob("*.py")) - {EXAMPLES / f"{env}.py" for env in ENVIRONMENTS}
    assert len(files) == 4
    for file in files:
        text = file.read_text(encoding="utf-8")
        assert len(text.splitlines()) < 50 and "dqn_cli" not in text
        assert f"./examples/{file.name}:" in (EXAMPLES.parent / "docs/python.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_four_examples_together_learn_the_known_values():
    head = "network.head.kwargs={low: -0.5, high: 1.5}"
    settings = ("env=Chain-v0", "learner={gamma: 0.9, n_step: 1, target_every: 50, batch_size: 32}", "steps=2000")
    config = config_of(
        *QUICK, *ALL_EXAMPLES, head, *settings, "optimizer.lr=0.01", "exploration.rule.kwargs.temperature=1"
    )
    loop = Loop(config, CPU)
    finish(loop)
    q_values = q_values_of(loop.agent.learner.online, np.arange(3, dtype=np.float32).reshape(3, 1, 1))
    np.testing.assert_allclose(q_values, [[0.1, 0.81], [0.1, 0.9], [0.1, 1]], atol=0.06)


def test_a_heads_own_loss_takes_the_place_of_the_distance():
    learner, batch = learner_of(VECTOR, ALL_EXAMPLES[3]), batch_of(VECTOR)
    loss, _ = loss_and_gradients(learner, batch)
    head = learner.online.head
    logits = head.module(head.hidden(learner.online.values(batch.observations).features))[range(8), batch.actions]
    masses = np.diff(norm.cdf(np.linspace(-100, 100, 52), loss.td_targets.numpy()[:, None], 0.75 * 200 / 51))
    np.testing.assert_allclose(loss.losses, -(masses * logits.log_softmax(1).detach().numpy()).sum(1), rtol=1e-4)


@pytest.mark.parametrize(("spec", "torso", "backend"), [(VECTOR, "mlp", "eager"), (PIXELS, "pooled", "compiled")])
def test_no_back_end_skips_an_extra_loss(spec, torso, backend):
    settings = ("device=cpu", "backend=compiled", f"network.torso={torso}", "threads=2", "precision=fp32")
    config = config_of(*settings, "network.hidden=[16]", "learner.extra_losses=[./ideas.py:penalty]")
    compute, batch = choose_compute(config, spec), batch_of(spec)
    assert compute.backend == backend
    plain, learner = learner_of(spec, *settings), learner_for(config, spec, compute)
    base, base_gradients = loss_and_gradients(plain, batch)
    term = 0.1 * plain.online(plain.online.inputs(batch.observations)).q_values().logsumexp(dim=1).mean()
    loss, gradients = loss_and_gradients(learner, batch)
    learner.backend.close()
    assert loss.total.item() == pytest.approx(base.total.item() + term.item())
    added = torch.autograd.grad(term, plain.backend.parameters)
    for gradient, first, second in zip(gradients, base_gradients, added, strict=True):
        np.testing.assert_allclose(gradient, first + second, atol=1e-5)


@pytest.mark.parametrize(("spec", "head", "columns"), [(VECTOR, "implicit", 2), (CONTINUOUS, "naf", 1)])
def test_what_an_extra_loss_sees(seen, spec, head, columns):
    settings = ("network.hidden=[5, 16]", f"network.head={head}", "learner.extra_losses=./ideas.py:watching_loss")
    learner, batch = learner_of(spec, *settings), batch_of(spec)
    for parameter in learner.target.parameters():
        parameter += 0.5
    expected = [
        network.values(observations).features
        for network in (learner.online, learner.target)
        for observations in (batch.observations, batch.next_observations)
    ]
    learner.update(batch, [7])
    [(view, features)] = seen()
    assert (view.step, view.q_values.shape, view.targets.shape) == (7, (8, columns), (8,))
    np.testing.assert_equal(view.batch.observations.numpy(), batch.observations[:, 0])
    assert [each.requires_grad for each in features] == [True, True, False, False]
    for actual, wanted in zip(features, expected, strict=True):
        np.testing.assert_allclose(actual.detach(), wanted, atol=1e-6)


def test_an_extra_loss_is_logged_by_name_and_its_weights_are_trained(dqn):
    losses = "learner.extra_losses=[./ideas.py:Drifting, ./ideas.py:penalty, ./ideas.py:penalty]"
    settings = sets(losses, "learner.extra_losses.2.kwargs.weight=0.2", "optimizer.lr=0.05")
    assert (
        "penalty(weight=0.2) (learner.extra_losses)" in dqn(*TRAIN, *settings, "--steps", 500, "--run-dir", "run").err
    )
    logged = curves("run")
    assert logged["train/extra_loss/penalty-2"][0][1] == pytest.approx(2 * logged["train/extra_loss/penalty"][0][1])
    state = dict(outcome_of("run")["loop"]["plugins"]["learner.extra_losses: Drifting"]["dict"])
    assert state["weight"]["tensor"] == pytest.approx(3, abs=0.05)


def test_a_loss_of_zero_that_draws_random_numbers_leaves_the_baseline_as_it_was(dqn):
    for folder, losses in (("plain", "[]"), ("zero", "[./ideas.py:nothing]")):
        settings = sets("backend=eager", "network.noisy=true", f"learner.extra_losses={losses}")
        assert dqn(*TRAIN, *settings, "--steps", 200, "--run-dir", folder).status == 0
    np.testing.assert_equal(outcome_of("zero")["last"], outcome_of("plain")["last"])


def test_a_rule_chooses_every_action_and_sees_where_episodes_begin(seen):
    loop = loop_of(*QUICK, "env.kwargs.length=3", "exploration.rule=./ideas.py:always_first", "steps=80")
    finish(loop)
    assert not loop.agent.replay.sample(50, 1).actions.any()
    assert [view.step for view in seen()] == list(range(0, 80, 4))
    assert all((view.is_first == (view.observations[:, 0] == 0)).all() for view in seen())
    assert (seen()[0].epsilon, seen()[-1].epsilon) == (1, 0.02)


def test_a_rule_sees_the_mask_and_may_not_break_it(dqn):
    taxi = ("train", "--env", "Taxi-v4", "--steps", 100, *sets(*QUICK, "env.action_mask=true", "eval.every=0"))
    assert dqn(*taxi, *sets("exploration.rule=./ideas.py:always_first")).status == 0
    assert "always_last chose a masked action" in dqn(*taxi, *sets("exploration.rule=./ideas.py:always_last")).refusal


def test_a_sampler_gets_ages_and_priorities_and_its_choice_is_the_batch(seen):
    settings = ("replay={sampler: ./ideas.py:newest, capacity: 60}", "env.num_envs=1", "learner.n_step=1", "steps=200")
    loop = loop_of(*QUICK, *settings)
    finish(loop)
    batch = loop.agent.replay.sample(8, beta=1)
    assert batch.observations.ravel().tolist() == list(range(199, 191, -1)) and (batch.weights == 0.5).all()
    assert sorted(seen()[-1].ages) == list(range(59)) and len(set(seen()[-1].priorities)) > 8


def test_a_policy_needs_only_its_head_and_that_needs_trust(dqn):
    shutil.copy("ideas.py", "head.py")
    settings = sets("learner.extra_losses=./ideas.py:penalty", "exploration.rule=./ideas.py:Counting")
    for folder, head in (("plain", "scalar"), ("own", "./head.py:linear_head")):
        assert dqn(*TRAIN, *settings, *sets(f"network.head={head}"), "--steps", 100, "--run-dir", folder).status == 0
    assert f"{Path('ideas.py').absolute()}:penalty" in read_policy(Path("plain/last.safetensors")).code_hashes
    assert "--trust-code" in dqn("train", "--resume", "plain", "--steps", 200).refusal
    Path("ideas.py").write_text(Path("ideas.py").read_text() + "# edited\n")
    assert "its hash differs" in dqn("train", "--resume", "plain", "--steps", 200, "--trust-code").err
    Path("ideas.py").unlink()
    assert dqn("eval", "--checkpoint", "plain", "--episodes", 1).status == 0
    assert "--trust-code" in dqn("eval", "--checkpoint", "own").refusal
    Path("head.py").rename("moved.py")
    assert dqn("eval", "--checkpoint", "own", "--episodes", 1, *sets("network.head=./moved.py:linear_head")).status == 0


@pytest.mark.slow
@pytest.mark.very_slow
def test_a_head_is_exported(dqn):
    assert dqn(*TRAIN, *sets(ALL_EXAMPLES[3]), "--steps", 100, "--run-dir", "run").status == 0
    outcome = dqn("export", "--checkpoint", "run", "--onnx", "policy.onnx", "--trust-code")
    assert outcome.status == 0 and Path("policy.onnx").exists(), outcome.err


def test_callbacks_are_named_in_the_config(dqn):
    callbacks = "callbacks=[{id: ./ideas.py:CountEpisodes, kwargs: {first: 100}}, ./ideas.py:doubled]"
    assert dqn(*TRAIN, *sets(callbacks, "env.num_envs=1"), "--steps", 200, "--run-dir", "run").status == 0
    logged = curves("run")
    assert logged["callback/episodes"][-1][1] == 100 + len(read_csv(Path("run/episodes.csv")))
    assert logged["callback/twice"] == [(200, 2 * logged["eval/return"][0][1])]


@pytest.mark.parametrize(
    ("key", "name", "words"),
    [
        ("learner.extra_losses", "two_arguments", "missing a required argument: 'other'"),
        ("learner.extra_losses", "per_row", "of shape (8,)"),
        ("learner.extra_losses", "detached", "returned a float"),
        ("learner.extra_losses", "not_a_number", "NaN"),
        ("learner.extra_losses", "root_of_zero", "has a gradient that is NaN"),
        ("learner.extra_losses", "misspelt", "ideas.py:"),
        ("learner.extra_losses", "Uncallable", "__call__"),
        ("learner.extra_losses", "absent", "Drifting"),
        ("exploration.rule", "the_values", "a whole number for each environment"),
        ("exploration.rule", "too_high", "from 0 to 1"),
        ("exploration.rule", "Unsavable", "cannot be saved"),
        ("replay.sampler", "too_high", "out of range"),
        ("replay.sampler", "nan_weights", "weights"),
        ("replay.sampler", "Counting", "It may also take capacity"),
        ("network.head", "wide_head", "(8, 3)"),
        ("network.head", "MeanLossHead", "one for each transition"),
        ("network.head", "Uncallable", "torch.nn.Module"),
        ("callbacks", "Uncallable", "none of the methods"),
        ("callbacks", "Viewless", "on_start is called with (view)"),
    ],
)
def test_a_faulty_plug_in_is_named_before_anything_is_written(dqn, key, name, words):
    refusal = dqn(*TRAIN, *sets(f"{key}=./ideas.py:{name}"), "--run-dir", "run").refusal
    assert name in refusal and words in refusal and not Path("run").exists()


def test_a_later_nan_names_its_loss_too(dqn):
    outcome = dqn(*TRAIN, *sets("learner.extra_losses=./ideas.py:late_nan"), "--steps", 200)
    assert outcome.status == 1 and "late_nan returned NaN" in outcome.err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (("exploration.rule=softmax",), "./file.py:Name"),
        (("network.head=./ideas.py",), "./file.py:Name"),
        (("network.head=quantil",), "Did you mean quantile?"),
        (("callbacks=[{id: ./ideas.py:doubled, size: 3}]",), "kwargs: {...}"),
        (("learner.extra_losses=./ideas.py:penalty", "learner.extra_losses.1.kwargs.weight=1"), "there is no 1"),
        (("learner.extra_losses=./ideas.py:penalty", "learner.extra_losses.0.kwargs.wieght=1"), "'wieght'"),
        (("replay={sampler: ./ideas.py:newest, prioritized: true}",), "newest (replay.sampler) takes its place"),
        (("network={head: ./ideas.py:linear_head, dueling: true}",), "network.dueling"),
        (("env=Pendulum-v1", "exploration.rule=./ideas.py:always_first"), "NAF's are continuous"),
    ],
)
def test_a_plug_in_that_is_misnamed_or_cannot_work_is_refused(dqn, settings, words):
    assert words in dqn("train", *sets("env=CartPole-v1", *settings)).refusal


def test_presets_give_way_to_a_plug_in_and_its_settings_stay_with_it():
    config = dqn_cli.load_config("pong", ALL_EXAMPLES)
    assert not (config.network.dueling or config.replay.prioritized)
    first = ("exploration.rule=./a.py:rule", "exploration.rule.kwargs.size=3")
    assert config_of(*first, "exploration.rule=./moved.py:rule").exploration.rule.kwargs == {"size": 3}
    assert config_of(*first, "exploration.rule=./a.py:other").exploration.rule.kwargs == {}


KEYS = st.integers() | st.text() | st.binary() | st.tuples(st.integers(), st.booleans())
LEAVES = KEYS | st.none() | st.floats(allow_nan=False) | st.sets(KEYS) | st.sampled_from(["$array", np.float32(2.5)])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_any_state_comes_back_as_it_was(value):
    class Holder:
        def state_dict(self):
            return {"value": value, "$array": np.eye(2, dtype=np.int8), "tensor": torch.tensor(1.5)}

        def load_state_dict(self, state):
            self.state = state

    holder = Holder()
    write_state(Path(), saved_states({"holder": holder}))
    load_states({"holder": holder}, read_state(Path()))
    assert holder.state["value"] == value and type(holder.state["value"]) is type(value)
    assert holder.state["$array"].dtype == np.int8 and torch.equal(holder.state["tensor"], torch.tensor(1.5))
