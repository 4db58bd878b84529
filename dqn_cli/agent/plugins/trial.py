"""Calls a throwaway copy of each plug-in once, on made-up data, so that its faults show before a run begins."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.agent.learner import Learner
from dqn_cli.agent.plugins.exploration import RuleExplorer
from dqn_cli.agent.plugins.losses import checked_value
from dqn_cli.agent.plugins.sampling import PluginSampler
from dqn_cli.agent.plugins.state import load_states, saved_states
from dqn_cli.agent.self_check import random_batch
from dqn_cli.backends.compute import Compute, restoring_torch_threads
from dqn_cli.backends.eager import upload
from dqn_cli.config.schema import Config, Plugin
from dqn_cli.core.errors import RunError
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.messages import say
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import build_network
from dqn_cli.user_code import LoadedPlugin, as_input_error

CPU = Compute(torch.device("cpu"), bfloat16=False, threads=1, backend="eager")


@seeded_globals(0)
def try_plugins(config: Config, spec: EnvSpec) -> None:
    head, rule, sampler = config.network.custom_head, config.exploration.rule, config.replay.sampler
    rng = np.random.default_rng(0)
    if sampler:
        with as_input_error("replay.sampler", sampler):
            slots = PluginSampler(config, rng)
            slots.admit(np.arange(min(config.replay.capacity, 4 * config.learner.batch_size)))
            slots.draw(config.learner.batch_size, config.replay.beta_start)
            _try_state(slots.plugin)
    if not (head or rule or config.learner.extra_losses):
        return
    with restoring_torch_threads():
        _try_losses(config, spec, rng)
        if rule:
            with as_input_error("exploration.rule", rule):
                learner = _learner(config, spec, ())
                explorer = RuleExplorer(config, spec, rng, learner.q_values)
                explorer.act(learner.greedy, random_batch(spec, config.env.num_envs, rng).observations, step=0)
                _try_state(explorer.plugin)


def _try_losses(config: Config, spec: EnvSpec, rng: np.random.Generator) -> None:
    batch = random_batch(spec, config.learner.batch_size, rng)
    if head := config.network.custom_head:
        with as_input_error("network.head", head):
            learner = _learner(config, spec, ())
            [(loss, gradients)] = learner.backend.gradients(
                learner.objective, learner.target, [learner.with_noise(batch)]
            )
            if not all(tensor.isfinite().all() for tensor in (loss.total, *gradients)):
                raise RunError(f"network.head: {head.name} gives a loss or a gradient that is NaN or infinite.")
    for plugin in config.learner.extra_losses:
        with as_input_error("learner.extra_losses", plugin):
            learner = _learner(config, spec, (plugin,))
            assert learner.extra_losses, "it was given one"
            online, target = (partial(learner.backend.forward, each) for each in (learner.online, learner.target))
            tensors = upload(learner.with_noise(batch), spec, learner.online.upload)
            [term], (_, view) = learner.extra_losses.terms, learner.extra_losses.loss_and_view(online, target, *tensors)
            _try_gradient(term, checked_value(term, view), learner)
            _try_state(term)


def _learner(config: Config, spec: EnvSpec, extra_losses: tuple[Plugin, ...]) -> Learner:
    rng, rule = np.random.default_rng(0), config.learner.model_copy(update={"extra_losses": extra_losses})
    network = build_network(config.network, spec, rng, CPU.device, rule.shift_pixels)
    return Learner(config.model_copy(update={"learner": rule}), network, CPU, rng)


def _try_gradient(term: LoadedPlugin, value: Tensor, learner: Learner) -> None:
    parameters, who = learner.backend.parameters, f"Warning: {term.key}: {term.name}"
    gradients = torch.autograd.grad(value, parameters, allow_unused=True) if value.requires_grad else ()
    if not all(gradient is None or gradient.isfinite().all() for gradient in gradients):
        raise term.wrong_result("has a gradient that is NaN or infinite. Look for a root or a norm of 0.")
    if all(gradient is None for gradient in gradients[: len(learner.online.learnt_parameters())]):
        why = "Look for a detach, or a pass through NumPy."
        if not any(True for stage in (learner.online.torso, learner.online.trunk) for _ in stage.parameters()):
            why += " This network has no layer before its head, so view.features is the observation itself."
        say(f"{who} sends no gradient to the network, so it does not change what is learnt. {why}")
    held = [] if isinstance(term.call, nn.Module) else getattr(term.call, "__dict__", {}).values()
    if any(isinstance(each, nn.Module | nn.Parameter) for each in held):
        say(f"{who} holds weights, which are neither trained nor saved unless it subclasses torch.nn.Module.")


def _try_state(plugin: LoadedPlugin) -> None:
    load_states({plugin.name: plugin.call}, saved_states({plugin.name: plugin.call}))
