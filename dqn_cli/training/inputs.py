"""What a run learns from: the spaces of its environment, and its log. Each is looked at once, and then carried."""

from dataclasses import dataclass, replace

from dqn_cli.config.loading import Sources, resolve
from dqn_cli.config.schema import Config, EnvConfig
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.logs import Log
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.log import capacity_for, read_log, spec_of_log, with_names_of_log
from dqn_cli.data.offline_defaults import offline_defaults
from dqn_cli.data.opening import is_there
from dqn_cli.envs.factory import probe_spec
from dqn_cli.runs import upgrade

# They say how a log is learnt from, and not how it is read.
_LEARNING_KEYS = {"weight", "margin", "share", "first_updates", "final_share", "decay_steps"}


@dataclass(frozen=True)
class Inputs:
    spec: EnvSpec
    log: Log | None = None


class Prober:
    """Keeps what it has seen, for one job or for all the runs of one sweep."""

    def __init__(self) -> None:
        self._specs: dict[tuple[str, ...], EnvSpec] = {}
        self._logs: dict[tuple[str, ...], tuple[EnvSpec, Log]] = {}
        self._offline_defaults: dict[str, Layer] = {}

    def resolve(self, sources: Sources) -> Config:
        """With the defaults that follow from the environment or, where there is none, from the log."""
        return self.resolve_with_sources(sources)[0]

    def resolve_with_sources(self, sources: Sources) -> tuple[Config, Sources]:
        """The sources gain a layer for the defaults that follow from a log's steps."""
        config = resolve(sources, self.env_spec, self.spec)
        if config.is_offline and is_there(config.data):
            spec, log = self._read(config)
            if log.digest not in self._offline_defaults:
                self._offline_defaults[log.digest] = Layer(offline_defaults(log, spec))
            sources = replace(sources, presets=[self._offline_defaults[log.digest], *sources.presets])
            config = resolve(sources, self.env_spec, self.spec)
        if config.data.use == "prefill" and is_there(config.data):
            needed = capacity_for(config, self._read(config)[1])
            if config.replay.capacity < needed:
                # The usual size is left for the agent's own steps. It overrides presets, but not the user's own keys.
                roomy = Layer({"replay": {"capacity": needed + config.replay.capacity}})
                sources = replace(sources, presets=[*sources.presets, roomy])
                config = resolve(sources, self.env_spec, self.spec)
        return config, sources

    def inputs(self, config: Config) -> Inputs:
        return Inputs(*self._read(config)) if config.data.path else Inputs(self.spec(config))

    def inputs_as_begun(self, config: Config, digest: str, stored: EnvSpec | None) -> Inputs | None:
        """Of a run that began on the log with this hash, and whose policy has this spec. None if it has changed."""

        def read(as_format_2: bool) -> Inputs | None:
            if as_format_2:
                spec = self.spec(config) if config.env.exists else spec_of_log(config, as_format_2)
                log = read_log(config, spec, as_format_2)
            else:
                spec, log = self._read(config)
            return Inputs(spec, log) if log.digest == digest and (config.env.exists or stored in (None, spec)) else None

        return upgrade.log_as_begun(read)

    def spec(self, config: Config) -> EnvSpec:
        """The environment's or, where there is none, the log's."""
        if config.env.exists:
            return self.env_spec(config.env)
        if (key := _log_key(config)) not in self._specs:
            self._keep(spec_of_log(config), config.env, *key[1:])
        return self._specs[key]

    def env_spec(self, env: EnvConfig) -> EnvSpec:
        if (key := (_env_key(env),)) not in self._specs:
            self._keep(probe_spec(env), env)
        return self._specs[key]

    def _keep(self, spec: EnvSpec, env: EnvConfig, *of_log: str) -> None:
        self._specs[_env_key(env), *of_log] = spec
        if spec.is_masked:
            # A mask that was found turns this key on.
            self._specs[_env_key(env.model_copy(update={"action_mask": True})), *of_log] = spec

    def _read(self, config: Config) -> tuple[EnvSpec, Log]:
        """The log, and the spec with the log's names."""
        if (key := _log_key(config)) not in self._logs:
            spec = with_names_of_log(config, self.spec(config)) if config.env.exists else self.spec(config)
            self._logs[key] = spec, read_log(config, spec)
        return self._logs[key]


def _env_key(env: EnvConfig) -> str:
    return env.model_dump_json(exclude={"num_envs", "self_play"})


def _log_key(config: Config) -> tuple[str, ...]:
    return _env_key(config.env), config.data.model_dump_json(exclude=_LEARNING_KEYS), str(config.data.weight > 0)
