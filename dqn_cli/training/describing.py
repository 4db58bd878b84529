"""The plan of a run: in the words that it opens with, and as run.json records it."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dqn_cli.backends.compute import Compute
from dqn_cli.config.schema import Config, Plugin
from dqn_cli.core import hardware
from dqn_cli.core.messages import describe_protocol
from dqn_cli.core.redaction import public_path, redact
from dqn_cli.data.log import describe_log
from dqn_cli.envs.factory import is_native_atari, protocol
from dqn_cli.runs.zoo import lasting_name
from dqn_cli.training.plan import Plan

RECORDED_PACKAGES = ("dqn-cli", "torch", "numba", "numpy", "gymnasium", "ale-py")


def describe_plan(plan: Plan) -> dict[str, str]:
    config, compute = plan.job.config, plan.compute
    options = [key.replace("_", " ") for key, value in config.network if value is True and key != "share_only_layer"]
    network = [
        f"{redact(config.network.torso)} torso",
        f"hidden {list(config.network.hidden)}",
        f"{_redacted(config.network.head)} head",
    ]
    network += [f"{config.network.memory} memory of {config.network.memory_size}"] if config.network.memory else []
    network += [f"{config.network.bins} bins"] if config.network.bins else []
    processes = 0 if is_native_atari(config.env) else min(config.env.workers, config.env.num_envs)
    workers = f" in {processes} worker(s)" if processes else ""
    ranks = f" on each of {plan.ranks.size} ranks" if plan.ranks.size > 1 else ""
    target = "" if config.eval.stop_at is None else f", or until an evaluation reaches {config.eval.stop_at:g}"
    continued = f", from its checkpoint of step {plan.checkpoint.step:,}" if plan.checkpoint else ""
    timed = f"{plan.job.time_budget:,g} s, or about " if plan.job.time_budget else ""
    fell_back = config.backend not in ("auto", compute.backend)
    plugins = [f"{_redacted(plugin)} ({key})" for key, plugin in config.plugins()]
    where = f"{redact(config.env.id)} × {config.env.num_envs}{workers}{ranks}"
    if config.is_offline:
        where = (
            f"{redact(config.env.id)}, only to evaluate" if config.env.exists else "none, so the spaces are the log's"
        )
    rows = {
        "Environment": f"{where}: {plan.spec.describe()}",
        "Protocol": describe_protocol(protocol(config.env)),
        "Data": f"{redact(config.data.name)}, for {config.data.use}: {describe_log(plan.log)}" if plan.log else "",
        "Network": f"{', '.join(network + options)}: {plan.parameters:,} parameters",
        **(
            {"Weights from": public_path(Path(lasting_name(plan.init_from)))}
            if plan.init_from and plan.initial_weights
            else {}
        ),
        "Exploration": _exploration(config),
        **({"Plug-ins": ", ".join(plugins)} if plugins else {}),
        "Device": f"{compute.device} ({compute.device_name()}), {compute.precision}, {compute.threads} thread(s)",
        "Back end": compute.backend + (f" ({config.backend} does not support this run)" if fell_back else ""),
        "Memory": str(plan.memory),
        "Disk": str(plan.disk),
        "Budget": f"{timed}{config.steps:,} steps with seed {config.seed}{target if config.eval.every else ''}",
        "Run directory": f"{plan.job.directory.path}{continued}",
    }
    return {label: text for label, text in rows.items() if text}


def _redacted(part: Plugin | str) -> str:
    return part if isinstance(part, str) else str(part.model_copy(update={"kwargs": redact(part.kwargs)}))


def _exploration(config: Config) -> str:
    if config.is_offline:
        return ""
    settings = config.exploration
    ways = ["noisy layers"] if config.network.noisy else []
    ways += [_redacted(settings.rule)] if settings.rule else []
    horizon = f"by step {config.exploration_delay + (settings.decay_steps or 0):,} ({settings.decay})"
    if config.network.head == "naf":
        ways.append(f"{settings.noise} noise, from {settings.noise_start:g} to {settings.noise_end:g} {horizon}")
    if config.uses_epsilon:
        ways.append(f"epsilon-greedy, from {settings.epsilon_start:g} to {settings.epsilon_end:g} {horizon}")
    ways += ["random openings"] if settings.random_opening else []
    return " and ".join(ways)


def describe_setup(compute: Compute) -> dict[str, Any]:
    return {
        "backend": compute.backend,
        "device": str(compute.device),
        "precision": compute.precision,
        "threads": compute.threads,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in RECORDED_PACKAGES},
        "hardware": {
            "device": compute.device_name(),
            "cores": hardware.usable_cores(),
            "system": f"{platform.system()} {platform.machine()}",
        },
    }


def arithmetic_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The differences between two setups that can change how numbers are rounded."""

    def arithmetic(setup: dict[str, Any]) -> dict[str, Any]:
        settings = {key: setup[key] for key in ("backend", "device", "precision")}
        versions = setup["versions"]
        by_backend = (
            {"numba": versions["numba"]} if settings["backend"] == "compiled" else {"threads": setup["threads"]}
        )
        return settings | by_backend | {"processor": setup["hardware"]["device"], "torch": versions["torch"]}

    old, new = arithmetic(before), arithmetic(now)
    return [f"{key} {old[key]} is now {new[key]}" for key in old if key in new and old[key] != new[key]]
