"""The plan of a run, in the words that it opens with."""

from dqn_cli.config.schema import Config
from dqn_cli.core.messages import describe_protocol
from dqn_cli.envs.factory import is_native_atari, protocol
from dqn_cli.training.plan import Plan


def describe_plan(plan: Plan) -> dict[str, str]:
    config, compute = plan.job.config, plan.compute
    options = [key.replace("_", " ") for key, value in config.network if value is True]
    network = [f"{config.network.torso} torso", f"hidden {list(config.network.hidden)}", f"{config.network.head} head"]
    processes = 0 if is_native_atari(config.env) else min(config.env.workers, config.env.num_envs)
    workers = f" in {processes} worker(s)" if processes else ""
    ranks = f" on each of {plan.team.size} ranks" if plan.team.size > 1 else ""
    target = "" if config.eval.stop_at is None else f", or until an evaluation reaches {config.eval.stop_at:g}"
    continued = f", from its checkpoint of step {plan.checkpoint.step:,}" if plan.checkpoint else ""
    return {
        "Environment": f"{config.env.id} × {config.env.num_envs}{workers}{ranks}: {plan.spec.describe()}",
        "Protocol": describe_protocol(protocol(config.env)),
        "Network": f"{', '.join(network + options)}: {plan.parameters:,} parameters",
        **({"Weights from": str(plan.init_from)} if plan.initial_weights else {}),
        "Exploration": _exploration(config),
        "Device": f"{compute.device} ({compute.device_name()}), {compute.precision}, {compute.threads} thread(s)",
        "Memory": str(plan.memory),
        "Disk": str(plan.disk),
        "Budget": f"{config.steps:,} steps with seed {config.seed}{target if config.eval.every else ''}",
        "Run directory": f"{plan.job.directory.path}{continued}",
    }


def _exploration(config: Config) -> str:
    settings = config.exploration
    ways = ["noisy layers"] if config.network.noisy else []
    horizon = f"by step {settings.decay_steps:,} ({settings.decay})"
    if config.network.head == "naf":
        ways.append(f"{settings.noise} noise, from {settings.noise_start:g} to {settings.noise_end:g} {horizon}")
    if config.uses_epsilon:
        ways.append(f"epsilon-greedy, from {settings.epsilon_start:g} to {settings.epsilon_end:g} {horizon}")
    return " and ".join(ways)
