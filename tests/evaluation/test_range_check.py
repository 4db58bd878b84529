"""The exported model's names, and its flag for inputs that are unlike those it has learnt from."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import VECTOR, choices, config_of, image_spec, names

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.ranges import Range
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.evaluation.range_check import RangeCheck, describe_coverage
from dqn_cli.networks.network import build_network
from dqn_cli.runs.policy_file import StoredPolicy, write_policy

GEAR = Part("categories", (), "int32", "int64", ("gear",), sizes=(4,), starts=(1,))


def network_of(spec, *overrides):
    config = config_of("network.hidden=[8]", f"env.frame_stack={spec.frame_stack}", *overrides)
    return config, build_network(config.network, spec, np.random.default_rng(0), torch.device("cpu"))


def flags_of(network, ranges, rows):
    stacks = torch.tensor(rows).reshape(len(rows), network.spec.frame_stack, -1)
    return RangeCheck(network, ranges)([stacks]).tolist()


def test_the_model_has_the_names_and_flags_each_odd_row(dqn):
    features, words = ("prix €", "<b>温度"), ("stop", '"go"')
    sensors = Part("vector", (2,), "float32", "float64", ("sensors",), names=features)
    spec = EnvSpec((GEAR, sensors), 1, DiscreteActions(words, (2,), (0,)))
    config, network = network_of(spec, "network={memory: gru, memory_size: 4}")
    ranges = {"observation.gear": Range(seen=(0, 2)), "observation.sensors": Range((0, 5), (10, 5))}
    write_policy(Path("a.safetensors"), StoredPolicy(config, spec, 0, network.weights(), {}, ranges))
    printed = dqn("export", "--checkpoint", "a.safetensors", "--onnx", "a.onnx").out
    assert all(names(printed, causes) for causes in ("out_of_range finite category", "action 0 stop", "sensors prix"))

    session = onnxruntime.InferenceSession("a.onnx")
    assert [each.name for each in session.get_inputs()] == ["observation.gear", "observation.sensors", "state"]
    assert [each.name for each in session.get_outputs()] == ["q_values", "action", "next_state", "out_of_range"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == {"observation.gear": ["gear"], "observation.sensors": [*features]}
    assert json.loads(metadata["action_names"]) == [*words]
    assert json.loads(metadata["limits"]) == {"observation.sensors": {"low": [-1, 5], "high": [11, 5]}}

    ordinary = [(1, [0, 5], 0), (3, [10.9, 5], 0.5), (1, [-0.9, 5], 0)]
    odd = [(gear, [3, 5], 0) for gear in (2, 4, 0, 5, -7, 2**32 + 1)]
    odd += [(1, [value, 5], 0) for value in (11.1, -1.1, np.nan, np.inf, -np.inf, 1e300)]
    odd += [(1, [3, 5.001], 0), (1, [3, 5], np.nan)]
    gears, values, states = zip(*ordinary, *odd, strict=True)
    inputs = {"observation.gear": gears, "observation.sensors": values, "state": np.float32([states] * 4).T}
    [flags] = session.run(["out_of_range"], {name: np.array(rows) for name, rows in inputs.items()})
    assert flags.tolist() == [False] * len(ordinary) + [True] * len(odd)


def test_the_zeros_that_pad_a_stack_are_not_flagged_but_an_odd_earlier_frame_is():
    _, network = network_of(replace(VECTOR, frame_stack=3))
    stacks = [[0, 0, 15.0], [12, 20, 15], [0, 0, 0], [12, 40, 15], [np.nan, 12, 15]]
    assert flags_of(network, {"observation": Range((10,), (20,))}, stacks) == [False, False, True, True, True]


def test_an_image_on_another_scale_is_flagged():
    _, network = network_of(image_spec((8, 8), 1), "network.torso=grid")
    images = np.array([1, 2, 128])[:, None, None] * np.eye(8)
    assert flags_of(network, {"observation": Range((0,), (2,))}, images) == [False, False, True]


@pytest.mark.parametrize("normalized", [True, False])
def test_with_no_stored_range_it_flags_what_it_says_and_no_more(normalized):
    _, network = network_of(VECTOR, f"network.normalize={normalized}")
    assert flags_of(network, {}, [0, 9.9, 10.1, np.nan, np.inf]) == [False, False, normalized, True, True]
    said = describe_coverage(network, {})
    assert (names(said, "without range finite"), "deviations" in said) == (True, normalized)


def test_with_no_stored_range_only_a_category_outside_its_space_is_flagged():
    _, network = network_of(EnvSpec((GEAR,), 1, choices(2)))
    assert flags_of(network, {}, [0, 1, 4, 5]) == [True, False, False, True]
