"""The rules that involve more than one key, or a key and the environment."""

import json
from collections.abc import Iterator
from typing import Any

from dqn_cli.config.atari import ATARI_ONLY, STANDARD_PREPROCESSING, VARIATION_KWARGS, atari_defaults, is_atari
from dqn_cli.config.schema import Config, EnvConfig
from dqn_cli.core.actions import MAX_COMBINATIONS, Actions, ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.boards import move_maps
from dqn_cli.core.spec import EnvSpec

Conflicts = Iterator[tuple[str, str]]
"""Keys whose values cannot work with the rest, and why."""

HORIZONS = (
    "exploration.decay_steps",
    "replay.beta_steps",
    "optimizer.decay_steps",
    "learner.decay_steps",
    "data.decay_steps",
)
MIN_SIDES = {"nature": 36, "compact": 28, "pooled": 28, "data_efficient": 25, "grid": 1, "board": 1, "impala": 1}
# The keys of its own section whose job a plug-in takes over, with the values that turn them off.
REPLACED_BY_PLUGINS: dict[str, dict[str, Any]] = {
    "network.head": {
        "dueling": False,
        "separate_streams": False,
        "noisy": False,
        "scale_values": False,
        "output_scale": 1,
    },
    "exploration.rule": {"max_repeat": 1},
    "replay.sampler": {"prioritized": False, "with_replacement": True},
}
_ATOMS: dict[object, int] = {"categorical": 51, "quantile": 32, "implicit": 8}
_ATARI_KWARG_KEYS = {
    "repeat_action_probability": "env.sticky_actions",
    "frameskip": "env.frame_skip",
    "max_num_frames_per_episode": "env.max_episode_steps",
}
# ALE counts an episode's frames in a 32-bit integer.
_MAX_ATARI_FRAMES = 2**31 - 1


def fill_in(config: Config) -> Config:
    """Gives each `null` that follows from other keys its value, so that the stored config pins it."""
    derived: dict[str, dict[str, Any]] = {
        "exploration": {"decay_steps": config.steps // 5},
        "replay": {"beta_steps": config.steps},
        "network": {"atoms": _ATOMS.get(config.network.head)},
    }
    if config.network.head == "categorical" and config.env.clip_rewards and is_atari(config.env.id):
        derived["network"] |= {"v_min": -10.0, "v_max": 10.0}
    if config.optimizer.lr_end is not None:
        derived["optimizer"] = {"decay_steps": config.steps}
    if config.learner.n_step_end is not None:
        derived["learner"] = {"decay_steps": config.steps}
    if config.data.path:
        derived["data"] = {"use": use_of_log(config)}
        derived["data"] |= {"decay_steps": config.steps // 2} if config.data.use == "demonstrations" else {}
    if is_atari(config.env.id):
        derived["env"] = STANDARD_PREPROCESSING | atari_defaults(config.env.id)
    sections = {}
    for name, values in derived.items():
        section = getattr(config, name)
        sections[name] = section.model_copy(update={k: v for k, v in values.items() if getattr(section, k) is None})
    return config.model_copy(update=sections)


def use_of_log(config: Config) -> str:
    return config.data.use or ("prefill" if config.env.exists else "offline")


def env_conflicts(env: EnvConfig) -> Conflicts:
    kwargs = {
        f"env.{key}.{name}": (name, value)
        for key in ("kwargs", "eval_kwargs")
        for name, value in getattr(env, key).items()
    }
    if env.action_mask and (env.frame_skip or 1) > 1:
        yield (
            "env.frame_skip",
            "would repeat an action that the mask bars. Remove it, or turn env.action_mask off.",
        )
    if not is_atari(env.id):
        for key, (name, _) in kwargs.items():
            if name == "max_episode_steps":
                yield key, "set env.max_episode_steps instead."
        for name in ATARI_ONLY:
            if getattr(env, name) is not None:
                yield f"env.{name}", f"is for Atari games only, and {env.id} is not one. Remove it."
        return
    for key, (name, value) in kwargs.items():
        if name == "full_action_space":
            if not isinstance(value, bool):
                yield key, "should be true or false."
        elif name in VARIATION_KWARGS:
            if value is not None and type(value) is not int:
                yield key, "should be a whole number."
        elif (name, value) != ("obs_type", "ram"):
            instead = f" Use {_ATARI_KWARG_KEYS[name]}." if name in _ATARI_KWARG_KEYS else ""
            yield key, f"Atari games take only mode, difficulty, full_action_space and `obs_type: ram` here.{instead}"
    if (env.max_episode_steps or 0) * (env.frame_skip or 0) > _MAX_ATARI_FRAMES:
        yield "env.max_episode_steps", f"times env.frame_skip, it must stay below {_MAX_ATARI_FRAMES:,}."


def conflicts(config: Config) -> Conflicts:
    env, learner, exploration = config.env, config.learner, config.exploration
    yield from env_conflicts(env)
    yield from _network_conflicts(config)
    yield from _data_conflicts(config)
    yield from _game_conflicts(config) if env.self_play else ()
    if exploration.random_opening and (exploration.rule or config.network.head == "naf"):
        yield "exploration.random_opening", "is a part of epsilon-greedy, which this run does not use. Set it to 0."
    for plugin_key, plugin in config.plugins():
        section = plugin_key.partition(".")[0]
        for key, off in REPLACED_BY_PLUGINS.get(plugin_key, {}).items():
            if getattr(getattr(config, section), key) != off:
                yield f"{section}.{key}", f"{plugin.name} ({plugin_key}) takes its place. Set it to {json.dumps(off)}."
    if exploration.rule and config.network.head == "naf":
        yield "exploration.rule", "chooses among discrete actions, and NAF's are continuous. Remove it."
    # Each environment's ring must hold a stack, an n-step window and an episode's end at once.
    # With memory, it must hold one whole sequence until the next is complete.
    sequences = 2 * config.replay.sequence_length + config.replay.burn_in if config.network.memory else 0
    min_capacity = max(learner.batch_size, env.num_envs * (env.frame_stack + learner.n_step + 2 + sequences))
    if config.replay.capacity < min_capacity:
        keys = "num_envs and sequence_length" if sequences else "batch size, num_envs and n_step"
        yield "replay.capacity", f"must be at least {min_capacity:,} for this {keys}."
    if config.optimizer.lr * config.optimizer.weight_decay >= 1:
        yield "optimizer.weight_decay", "times optimizer.lr, it must stay below 1, or each update erases the weights."
    if config.replay.prioritized and not config.replay.with_replacement:
        yield "replay.with_replacement", "prioritized replay always draws with replacement. Set it to true."
    if exploration.decay == "exponential":
        for key in ("noise_start", "noise_end") if config.network.head == "naf" else ("epsilon_start", "epsilon_end"):
            if getattr(exploration, key) == 0:
                yield f"exploration.{key}", "an exponential decay never reaches 0. Raise it, or use `decay: linear`."


def _game_conflicts(config: Config) -> Conflicts:
    env, mixes = config.env, "would show each player what the other has seen, as they take turns in one game."
    if config.network.memory:
        yield "network.memory", f"{mixes} Remove it, and put what matters in the observation."
    if env.frame_stack > 1:
        yield "env.frame_stack", f"{mixes} Set it to 1, and put what matters in the observation."
    if env.last_action_and_reward:
        yield (
            "env.last_action_and_reward",
            "would show the other player's action and reward in a game for two. Set it to false.",
        )
    if (env.frame_skip or 1) > 1:
        yield "env.frame_skip", "would repeat a move for the other player in a game for two. Remove it."
    if config.data.path:
        yield "data.path", "a log does not say whose turn it was, so a game for two cannot learn from one. Remove it."
    if config.eval.at_win_rate is not None:
        yield "eval.at_win_rate", "counts wins in training, where the agent plays against itself. Remove it."


def _data_conflicts(config: Config) -> Conflicts:
    data, env = config.data, config.env
    if not data.path:
        if data.use or not env.exists:
            yield "data.use" if data.use else "env.id", "needs a log. Set data.path."
        return
    if data.use == "demonstrations" and config.learner.batch_size < 2:
        yield "learner.batch_size", "must be 2 or more, to hold demonstrations and the agent's own steps."
    if config.is_offline and config.exploration.rule:
        yield "exploration.rule", "has nothing to choose offline, where no step is taken. Remove it."
    if env.exists:
        return
    if not config.is_offline:
        yield "data.use", f"{data.use} needs an environment to continue learning in. Pass --env ID, or use offline."
    if config.eval.every:
        yield "eval.every", "there is no environment to evaluate in. Pass --env ID, or set it to 0."
    shaping = ("wrappers", "image_size", "grayscale", "frame_skip", "last_action_and_reward")
    for key in ("kwargs", "eval_kwargs", "log_info", *shaping):
        if getattr(env, key):
            yield f"env.{key}", "needs an environment, since a log is not preprocessed. Remove it."


def _network_conflicts(config: Config) -> Conflicts:
    network, learner = config.network, config.learner
    if network.head == "naf" and network.dueling:
        yield "network.dueling", "NAF is a value plus an advantage already. Set it to false."
    if network.head == "naf" and learner.munchausen:
        yield "learner.munchausen", "needs a softmax over the actions, and NAF's are continuous. Set it to false."
    if network.head in _ATOMS and learner.loss == "mse":
        yield "learner.loss", f"the {network.head} head learns a distribution, which mse cannot. Set it to huber."
    if network.head == "categorical":
        if network.atoms == 1:
            yield "network.atoms", "the categorical head needs 2 or more."
        if network.v_min is not None and network.v_max is not None and network.v_min >= network.v_max:
            yield "network.v_min", f"must be below network.v_max ({network.v_max})."
    if network.memory and config.data.path:
        yield "network.memory", "starts each sequence from a stored state, and a log (data.path) has none. Remove one."
    if network.memory and learner.extra_losses:
        yield "network.memory", "learns from sequences, and learner.extra_losses are given single steps. Remove one."
    if (network.head == "per_move") != (network.move_places is not None):
        yield "network.move_places", "is for the per_move head only, which needs it. Set both, or neither."
    if network.head == "per_move" and (network.torso != "board" or network.pool_to or network.memory):
        yield "network.head", "per_move needs the board torso's whole maps, with no pool_to and no memory. Use scalar."
    if network.head == "per_move" and network.dueling:
        yield "network.dueling", "the per_move head shares its weights among the moves already. Set it to false."
    if network.spectral_norm and network.torso != "impala":
        yield "network.spectral_norm", "is for the impala torso only. Set it to false."
    if network.torso not in MIN_SIDES:
        for key, neutral in (("width", 1), ("pool_to", None)):
            if getattr(network, key) != neutral:
                yield f"network.{key}", f"is for the built-in convolutional torsos, not {network.torso}. Remove it."


def space_conflicts(config: Config, spec: EnvSpec) -> Conflicts:
    network, has = config.network, f"{config.env.id} has {spec.describe()}"
    yield from _action_conflicts(config, spec.actions, has)
    if config.env.self_play != spec.is_game:
        yield "env.self_play", f"must be true for a game for two, and only for one, but {has}. Remove it."
    if side := MIN_SIDES.get(network.torso):
        if not spec.images:
            yield "network.torso", f"{network.torso} needs images, but {has}. Use mlp, or see env.layout."
        elif any(min(image.sides) < side for image in spec.images):
            yield (
                "network.torso",
                f"{network.torso} needs images of {side}×{side} or more, but {has}. Use a smaller torso.",
            )
    if network.move_places and not (
        len(spec.images) == 1 and network.move_places in move_maps(spec.images[0].sides, spec.actions.count)
    ):
        yield "network.move_places", f"needs one board, and a move for each of its {network.move_places}, but {has}."
    if network.center_pixels and not (spec.images and all(image.scale == 1 / 255 for image in spec.images)):
        yield "network.center_pixels", f"needs images with values up to 255, but {has}. Set it to false."
    if config.learner.shift_pixels and not spec.images:
        yield "learner.shift_pixels", f"needs images, but {has}. Set it to 0."


def _action_conflicts(config: Config, actions: Actions, has: str) -> Conflicts:
    network, is_continuous = config.network, isinstance(actions, ContinuousActions)
    if is_continuous and network.head not in ("naf", "factored"):
        yield "network.head", f"{network.head} needs discrete actions, but {has}. Use naf or factored."
    elif isinstance(actions, FactoredActions) and network.head != "factored":
        yield "network.head", f"{network.head} takes up to {MAX_COMBINATIONS:,} combinations, but {has}. Use factored."
    elif not is_continuous and network.head == "naf":
        yield "network.head", f"naf needs continuous actions, but {has}. Use scalar."
    if (network.bins is None) == (is_continuous and network.head == "factored"):
        fix = "Remove it." if network.bins else "Set it to 2 or more."
        yield "network.bins", f"goes with the factored head on continuous actions. {fix}"
    if network.head == "factored" and not isinstance(actions, DiscreteActions):
        why = "needs a Q-value for each whole action, and here the factored head has one for each entry's values."
        if config.learner.munchausen:
            yield "learner.munchausen", f"{why} Set it to false."
        if config.exploration.rule:
            yield "exploration.rule", f"{why} Remove it."


def cautions(config: Config) -> Iterator[str]:
    """What is allowed, but probably not meant."""
    if config.learner.learning_starts >= config.steps:
        yield (
            f"The warm-up (learner.learning_starts: {config.learner.learning_starts:,}) takes the whole run "
            f"(steps: {config.steps:,}), so nothing will be learnt. Shorten it or raise steps."
        )
    if config.learner.target_tau < 1 and config.learner.target_every / config.learner.target_tau > config.steps / 8:
        yield (
            f"With learner.target_tau {config.learner.target_tau:g} only every {config.learner.target_every:,} steps, "
            "the target network hardly moves in this run. Lower learner.target_every, or raise target_tau."
        )
    if (config.optimizer.lr_end or 0) > config.optimizer.lr:
        yield (
            f"optimizer.lr_end ({config.optimizer.lr_end:g}) is above optimizer.lr, so the rate stays at "
            f"{config.optimizer.lr:g}. Lower it for a falling rate, or set it to null."
        )
    if config.optimizer.restart_every and config.optimizer.lr_end is None:
        yield "optimizer.restart_every has no effect while the rate is constant. Set optimizer.lr_end."
    if config.optimizer.lr_end == 0 and (config.optimizer.decay_steps or 0) < config.steps and not config.restarts_rate:
        yield (
            f"The learning rate is 0 from step {config.optimizer.decay_steps:,} on, so the later steps learn nothing. "
            "To train on, start a new run with --init-from."
        )
    network = config.network
    if network.separate_streams and not (network.dueling and network.hidden):
        yield "network.separate_streams has no effect without network.dueling and a hidden layer."
    of_memory = network.model_dump(include={"memory_size"}, exclude_defaults=True)
    of_memory |= config.replay.model_dump(include={"sequence_length", "burn_in"}, exclude_defaults=True)
    if of_memory and not network.memory:
        yield f"{' and '.join(of_memory)} has no effect without network.memory: gru."
    if config.optimizer.name == "soap" and network.torso in ("nature", "data_efficient", "impala"):
        yield (
            f"SOAP suits small networks, and is slow on the {network.torso} torso. "
            "Try --set 'optimizer={name: adam, lr: 3e-4, lr_end: null}'."
        )
    if config.eval.stop_at is not None and not config.eval.every:
        yield "eval.stop_at has no effect while eval.every is 0."
