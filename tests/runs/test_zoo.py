"""The shipped agents."""

import json
from pathlib import Path

import pytest
from helpers import sets

import dqn_cli
from dqn_cli.config.budget import with_values
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.zoo import FOLDER, shipped_agents, shipped_policy


def test_the_list_has_every_policy_and_they_are_small(dqn):
    listed = [agent["path"] for agent in dqn("list", "--zoo", "--json").json["runs"]]
    assert listed == [f"zoo:{file.stem}" for file in sorted(FOLDER.glob("*.safetensors"))]
    assert "dqn train --config pong" in dqn("list", "--zoo").out
    assert sum(file.stat().st_size for file in FOLDER.iterdir()) < 5_000_000


@pytest.mark.parametrize(
    "agent",
    [
        pytest.param(agent, id=agent.path, marks=pytest.mark.box2d if agent.path == "zoo:lunarlander" else ())
        for agent in shipped_agents()
    ],
)
def test_each_acts_and_is_what_its_command_would_train_today(agent):
    policy = dqn_cli.load_policy(agent.path)
    env = policy.make_env()
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))
    _, _, *flags = agent.command.replace("--env ", "--set env=").split()
    preset = flags[1] if flags[0] == "--config" else None
    stored, today = read_policy(shipped_policy(agent.path)), dqn_cli.load_config(preset, flags[1::2][bool(preset) :])
    # Where the environment offers no mask, it is all the same whether one would be obeyed.
    assert with_values(stored.config, {"env.action_mask": today.env.action_mask}) == today
    assert (stored.config.env.id, stored.step) == (agent.env, agent.steps)


def test_the_connect_four_agent_blocks_three_in_a_column():
    policy = dqn_cli.load_policy("zoo:connect_four")
    env = policy.make_env()
    env.reset(seed=0)
    for column in (1, 3, 1, 5):
        env.step(column)
    assert policy.act(env.step(1)[0]) == 1


def test_the_listed_score_is_that_of_eval(dqn):
    [listed] = (agent for agent in shipped_agents() if agent.path == "zoo:cartpole")
    scored = dqn("eval", "--checkpoint", "zoo:CartPole", "--episodes", 5, "--json").json
    assert scored["mean"] == pytest.approx(listed.score, rel=0.05)


def test_a_run_can_start_from_one_and_remembers_it_by_name(dqn):
    start = ("--init-from", "zoo:cartpole", "--steps", 10, "--run-dir", "run", *sets("eval.episodes=2"))
    assert dqn("train", "--config", "cartpole", *start, "--json").json["status"] == "reached_target"
    assert json.loads(Path("run/run.json").read_bytes())["init_from"] == "zoo:cartpole"


@pytest.mark.parametrize("name", ["zoo:pnog", "zoo:", "zoo:../zoo/pong"])
def test_an_unknown_name_is_answered_with_the_known_ones(dqn, name):
    assert "zoo:cartpole, " in dqn("eval", "--checkpoint", name).refusal


def test_a_name_without_its_prefix_is_answered_with_the_whole_name(dqn):
    assert "write zoo:pong" in dqn("eval", "--checkpoint", "Pong").refusal
    assert "zoo:" not in dqn("eval", "--checkpoint", "pnog").refusal
