"""Every config key, with its type, default and meaning. docs/config-keys.md is generated from this file."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    TypeAdapter,
    field_serializer,
)
from pydantic.fields import FieldInfo

from dqn_cli.config.fields import (
    AnyCase,
    AnyText,
    ColumnName,
    Count,
    Device,
    Duration,
    Label,
    NonNegative,
    Number,
    Paths,
    Positive,
    PositiveCount,
    PositiveShare,
    Reference,
    Seed,
    Share,
    Threads,
    Torso,
    id_shorthand,
    listed,
    one_or_more,
)
from dqn_cli.core.boards import MovePlaces

NO_ENV = "<data>"
"""The `env.id` of a run that has only a log."""
PETTINGZOO = "pettingzoo:"
"""An id that starts with this is looked up in PettingZoo's registry, and names no code."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, use_attribute_docstrings=True, ser_json_inf_nan="constants"
    )


class Wrapper(Section):
    id: Annotated[str, Field(min_length=1)]
    kwargs: dict[str, JsonValue] = Field(default={})


class Plugin(Section):
    id: Reference
    kwargs: dict[str, JsonValue] = Field(default={})

    @property
    def name(self) -> str:
        return self.id.rpartition(":")[2]

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.kwargs.items())
        return f"{self.name}({settings})" if settings else self.name

    def __hash__(self) -> int:
        return hash(self.id)


NamedPlugin = Annotated[Plugin, BeforeValidator(id_shorthand)]
Plugins = Annotated[tuple[NamedPlugin, ...], BeforeValidator(listed)]
HeadName = Annotated[Literal["scalar", "categorical", "quantile", "implicit", "naf", "factored", "per_move"], AnyCase]


def _head(value: Any) -> Any:
    """Tries only the form that is meant, since the errors of both would be noise."""
    is_plugin = isinstance(value, dict | Plugin) or (isinstance(value, str) and (":" in value or ".py" in value))
    return Plugin.model_validate(id_shorthand(value)) if is_plugin else TypeAdapter(HeadName).validate_python(value)


class EnvConfig(Section):
    """The environment and its preprocessing. `env: CartPole-v1` is short for `env: {id: CartPole-v1}`."""

    id: Annotated[str, Field(min_length=1)]
    """A registered Gymnasium id, `package:Id-v0` to import the package that registers it, or a class, as
    `./file.py:Class` or `package.module:Class`. It may be a
    [vector environment](environments.md#vectorised-simulators), or a [game for two](games.md), such as
    `pettingzoo:classic/connect_four_v3`."""
    self_play: bool = False
    """Whether it is a [game for two](games.md), in which one network plays both sides. `dqn` detects this itself."""
    num_envs: PositiveCount = 4
    """The number of copies of the environment that step together. It changes no schedule."""
    kwargs: dict[str, JsonValue] = Field(default={})
    """Arguments for the environment's constructor. Write a tuple as `!tuple [128, 64]`. Atari takes only `mode`,
    `difficulty`, `full_action_space` and `obs_type: ram`."""
    eval_kwargs: dict[str, JsonValue] = Field(default={})
    """Arguments that override `kwargs` in every evaluation, and in `dqn play`."""
    wrappers: tuple[Annotated[Wrapper, BeforeValidator(id_shorthand)], ...] = ()
    """Wrappers to apply, in order. Each is a name in `gymnasium.wrappers`, `package.module:Class` or `./file.py:Class`.
    To give arguments, write `{id: NAME, kwargs: {...}}`."""
    workers: Annotated[Count, Field(le=1_024)] = 0
    """The number of processes that step slow environments, in training and in evaluation. With 0, the training process
    steps them. It changes no result."""
    observation_keys: tuple[AnyText, ...] | None = None
    """The keys of a `Dict` observation that the agent sees, with dots for nested ones. `null` means all."""
    last_action_and_reward: bool = False
    """Make the observation a dict of `observation`, `last_action` and `last_reward`. The last two are zeros at an
    episode's start. Use it with `network.memory` if the agent's own actions or rewards are informative."""
    action_mask: bool | None = False
    """Take only the actions that the environment's [mask](environments.md#action-masks) allows. A new run gets `true`
    if one is offered, and otherwise `null`, which stops the run if a mask turns up later. `false` ignores it."""
    mask_layout: Annotated[Literal["auto", "combinations", "per_entry"], AnyCase] = "auto"
    """For actions with several entries: whether a flat mask has a flag for each combination, or each entry's flags
    end to end. `auto` goes by its length, and refuses a length that fits both."""
    log_info: tuple[AnyText, ...] = ()
    """Keys of `info` whose last value in each episode is logged, and reported by `dqn eval`."""
    layout: Annotated[Literal["auto", "channels_last", "channels_first", "vector"], AnyCase] = "auto"
    """How a Box of two or three axes is read. `auto` goes by its shape and type."""
    image_size: Annotated[PositiveCount, Field(le=512)] | None = None
    """Resize images to a square of this side."""
    grayscale: bool | None = None
    """Turn RGB images grey."""
    frame_stack: Annotated[PositiveCount, Field(le=64)] = 1
    """Frames in an observation. Frames from before the episode began are zeros."""
    clip_rewards: bool = False
    """Clip rewards to ±1 for learning. Logs and scores are never clipped."""
    max_episode_steps: PositiveCount | None = None
    """Cut an episode off after this many steps. `null` keeps the environment's own limit, if it
    [has one](environments.md#episodes-with-no-time-limit)."""
    frame_skip: PositiveCount | None = None
    """Repeat each action this often, and add up the rewards. On Atari: emulator frames in a step."""
    max_pool: bool | None = None
    """Atari only: take each pixel's maximum over a step's last two frames, which removes flicker."""
    noop_max: Annotated[Count, Field(le=10_000)] | None = None
    """Atari only: start each game with a random number of idle frames, up to this."""
    sticky_actions: Share | None = None
    """Atari only: the chance that a frame repeats the last action. The default is 0.25 for
    `ALE/Pong-v5` and 0 for `PongNoFrameskip-v4`."""
    terminal_on_life_loss: bool | None = None
    """Atari only: for learning, a lost life ends the return. The game goes on, and is scored whole."""

    @property
    def exists(self) -> bool:
        return self.id != NO_ENV

    def for_evaluation(self) -> "EnvConfig":
        return self.model_copy(update={"kwargs": self.kwargs | self.eval_kwargs, "eval_kwargs": {}, "workers": 0})


class NetworkConfig(Section):
    """The Q-network: a torso, hidden layers and a head."""

    torso: Torso = "mlp"
    """The layers that turn an observation into features. `mlp` takes vectors. Large images take `nature`, `impala`,
    `data_efficient`, or the much cheaper `compact` and `pooled`. `grid` is for small images, and `board` for a game's
    board. `./file.py:Class` is [your own](python.md#a-torso)."""
    width: Annotated[Positive, Field(le=64)] = 1
    """Multiplies the channels of the torso's convolutions."""
    spectral_norm: bool = False
    """`impala` only: normalise the convolutions of its residual blocks by their largest singular value."""
    pool_to: Annotated[PositiveCount, Field(le=512)] | None = None
    """Max-pool the torso's last feature maps to a square of this side. Without it, `grid` and `pooled` pool them to
    one cell."""
    hidden: tuple[PositiveCount, ...] = (256, 256)
    """Widths of the fully connected layers after the torso."""
    memory: Annotated[Literal["gru"] | None, AnyCase] = None
    """`gru` puts a recurrent layer before the last hidden layer, so that the agent can
    [remember](agents.md#memory) what it saw earlier in the episode."""
    memory_size: Annotated[PositiveCount, Field(le=4_096)] = 64
    """With `memory`: the width of its state."""
    head: Annotated[HeadName | Plugin, BeforeValidator(_head)] = "scalar"
    """`scalar` is DQN, `categorical` C51, `quantile` QR-DQN and `implicit` IQN. `naf` is for continuous actions.
    `factored` gives each entry of an action its own values (Seyde et al., 2023). `per_move` values each move of a
    game from its place on the board. `./file.py:Class` is [your own](python.md#a-head)."""
    move_places: Annotated[MovePlaces | None, AnyCase] = None
    """`per_move`: what the moves are, in order: `cells` row by row, `cells_by_column`, `columns` or `rows`. One more
    move may be a pass. `dqn` detects this from random games."""
    bins: Annotated[Count, Field(ge=2, le=1_000)] | None = None
    """`factored` with continuous actions: the evenly spaced levels of each entry, from one bound to the other."""
    atoms: Annotated[PositiveCount, Field(le=10_000)] | None = None
    """Points of a return's distribution. `null` means 51 for `categorical`, 32 for `quantile`, and 8 random fractions
    in each pass for `implicit`."""
    v_min: Number | None = None
    """`categorical`: the lowest return; lower ones are cut off. `null` means -10 on Atari with clipped rewards.
    Elsewhere it starts at 0, moves outwards when the rewards or returns come near it, and is stored in the policy."""
    v_max: Number | None = None
    """`categorical`: the highest return. `null` means 10 on Atari with clipped rewards, and is otherwise as for
    `v_min`."""
    dueling: bool = False
    """Output a state value and advantages (Wang et al., 2016)."""
    separate_streams: bool = False
    """With `dueling`: value and advantages each have a last hidden layer of their own, as in the paper."""
    share_only_layer: bool = True
    """For an `mlp` with one hidden layer: keep that layer out of the head, so that it is neither noisy nor split into
    streams. The default is `false` if you ask for `noisy` or `separate_streams`."""
    noisy: bool = False
    """Explore by noise in the last hidden layer and the output (Fortunato et al., 2018), in place of epsilon-greedy.
    Evaluation has no noise."""
    noisy_sigma: Positive = 0.5
    """The noise's size at the start."""
    layer_norm: bool = False
    """Normalise each hidden layer before its ReLU."""
    center_pixels: bool = False
    """Subtract the median warm-up frame and divide by 64, in place of dividing by 255. That frame is stored in the
    policy. The compiled kernels skip whatever matches it, so this makes them much faster."""
    scale_images: bool = False
    """Scale images by the largest value in the warm-up, not by their space's bound. Grids often hold small codes under
    a bound of 255. The factor is stored in the policy."""
    normalize: bool = False
    """Standardise vector observations by their running mean and variance, which are stored in the policy."""
    scale_values: bool = False
    """Multiply the outputs by three times the warm-up's root-mean-square reward, if that is above 1, so that large
    returns are reached sooner. Q-values keep the rewards' units. The `categorical` head ignores it."""
    output_scale: Positive = 1
    """Multiplies the output layer. Below 1, the Q-values start nearer to 0, and each update moves them less."""

    @property
    def is_large(self) -> bool:
        """Whether threads, bfloat16 and a GPU are likely to pay."""
        return self.torso not in ("mlp", "grid")

    @property
    def state_size(self) -> int:
        return self.memory_size if self.memory else 0

    @property
    def has_one_layer(self) -> bool:
        return self.torso == "mlp" and len(self.hidden) == 1

    @property
    def has_custom_torso(self) -> bool:
        return ":" in self.torso

    @property
    def custom_head(self) -> Plugin | None:
        return self.head if isinstance(self.head, Plugin) else None

    @property
    def has_user_code(self) -> bool:
        return self.has_custom_torso or self.custom_head is not None


class LearnerConfig(Section):
    """What is learnt, and how often."""

    gamma: Share = 0.99
    """The discount for each step."""
    n_step: Annotated[PositiveCount, Field(le=1_000)] = 3
    """The number of rewards that a target sums before it adds the target network's value."""
    n_step_end: PositiveCount | None = None
    """`n_step` falls to this, by the same factor at each step (Schwarzer et al., 2023). Long returns spread the first
    rewards quickly, and short ones are less noisy. `null`, or a value above `n_step`, keeps it constant."""
    decay_steps: Count | None = None
    """The step at which `n_step_end` is reached. `null` means `steps`."""
    double: bool = True
    """The online network picks the next action and the target network scores it (van Hasselt et al., 2016). With
    Munchausen the online network gives the soft policy, and with NAF the next mu."""
    loss: Annotated[Literal["huber", "mse"], AnyCase] = "huber"
    """`huber` is half the squared error up to an error of 1, and linear beyond. `mse` is the squared error.
    Distributional heads have losses of their own."""
    munchausen: bool = False
    """Add the log-policy to the reward, and use a soft next value (Vieillard et al., 2020)."""
    munchausen_tau: Positive = 0.03
    """The temperature of Munchausen's policy."""
    munchausen_alpha: Share = 0.9
    """The weight of Munchausen's log-policy."""
    munchausen_floor: Annotated[Number, Field(le=0)] = -1
    """The lowest value that Munchausen's temperature times log-policy may take."""
    munchausen_network: Annotated[Literal["target", "online"], AnyCase] = "target"
    """The network whose policy gives Munchausen's bonus."""
    value_bonus: Number = 0
    """Subtract this multiple of the mean predicted Q from the loss."""
    extra_losses: Plugins = ()
    """[Your own terms](python.md#an-extra-loss), which are added to the loss."""
    shift_pixels: Annotated[Count, Field(le=64)] = 0
    """Shift each sampled image at random by up to this many pixels, afresh for each pass, as augmentation. It comes
    after `network.center_pixels`."""
    batch_size: PositiveCount = 64
    """The number of transitions in an update, or of sequences with `network.memory`."""
    learning_starts: Count = 1_000
    """The length of the warm-up, whose steps only fill the replay. Updates begin after it."""
    update_every: Positive = 2
    """Steps between updates. 0.5 means two updates in each step."""
    target_every: PositiveCount = 250
    """Steps between refreshes of the target network."""
    target_tau: PositiveShare = 1.0
    """How far a refresh moves the target to the online network. 1 is a copy; less is a soft update."""


class OptimizerConfig(Section):
    """The gradient step."""

    name: Annotated[Literal["adam", "rmsprop", "soap"], AnyCase] = "adam"
    """`rmsprop` is centred, with a decay of 0.95. `soap` (Vyas et al., 2025) is Adam along each layer's principal
    axes, for sides of up to 600. Its updates take longer, but fewer are needed."""
    lr: NonNegative = 5e-4
    """The learning rate at step 0."""
    lr_end: NonNegative | None = None
    """The rate falls linearly to this. `null`, or a value above `lr`, keeps it constant. A new run's default is a
    [share of `lr`](config.md#defaults)."""
    decay_steps: Count | None = None
    """The step at which the rate reaches `lr_end`. `null` means `steps`."""
    restart_every: PositiveCount | None = None
    """The rate goes back to `lr` after each period of this many steps, and falls again within `decay_steps` or the
    period, whichever is shorter. This can [free a run that has stalled](results.md#what-limits-the-score)."""
    weight_decay: NonNegative = 0
    """Each update shrinks the weights by this times the learning rate, as in AdamW (Loshchilov and Hutter).
    Parameters with one axis, such as a layer's bias, are left alone."""
    eps: Positive = 1e-8
    """Keeps the optimiser's denominator above 0. Adam and SOAP add it to the root. RMSProp adds its square inside the
    root."""
    clip_value: Positive | None = None
    """Clip each gradient value to ± this, before any norm clipping."""
    clip_norm: Positive | None = 10
    """Scale the gradient down to this norm at most. `null` turns it off."""


class ExplorationConfig(Section):
    """Epsilon-greedy, or noise for the `naf` head. Both follow the same schedule."""

    rule: NamedPlugin | None = None
    """[Your own choice of actions](python.md#an-exploration-rule), in place of epsilon-greedy."""
    epsilon_start: Share = 1.0
    """Epsilon at step 0."""
    epsilon_end: Share = 0.02
    """Epsilon from `decay_steps` on."""
    decay_steps: Count | None = None
    """The step at which epsilon or the noise reaches its end. `null` means a fifth of `steps`."""
    decay: Annotated[Literal["linear", "exponential"], AnyCase] = "linear"
    """`exponential` falls by the same factor at each step, and needs both ends above 0."""
    decay_after_warm_up: bool = False
    """Hold the first value through the warm-up, and count `decay_steps` from its end."""
    max_repeat: Annotated[PositiveCount, Field(le=10_000)] = 1
    """A random action is held for n steps, up to this, with a chance proportional to 1/n² (Dabney et al., 2021).
    This explores further than single random actions do."""
    random_opening: Share = 0
    """Each episode begins with random actions. Their number is drawn evenly, up to this share of the previous
    episode's length. In a game, this shows the agent positions that only weaker opponents lead to."""
    with_noisy_layers: bool = False
    """Use epsilon-greedy together with `network.noisy`."""
    noise: Annotated[Literal["ornstein_uhlenbeck", "gaussian"], AnyCase] = "ornstein_uhlenbeck"
    """The noise that `naf` adds to its action. `ornstein_uhlenbeck` drifts, and `gaussian` is fresh at each step. Both
    have the same variance."""
    noise_start: NonNegative = 0.5
    """The noise's standard deviation at step 0, as a share of half the action's range."""
    noise_end: NonNegative = 0.1
    """The noise's standard deviation from `decay_steps` on, in the same unit."""
    noise_theta: PositiveShare = 0.15
    """`ornstein_uhlenbeck`: the share of the noise that fades at each step."""


class ReplayConfig(Section):
    """The store of past experience."""

    capacity: PositiveCount = 100_000
    """Frames kept, over all environments: one for each step, and one more for each episode's end."""
    prioritized: bool = False
    """Draw transitions by their priority (Schaul et al., 2016), not uniformly."""
    sampler: NamedPlugin | None = None
    """[Your own choice of transitions](python.md#a-sampler), in place of uniform or prioritized draws."""
    with_replacement: bool = True
    """With `false`, a uniform batch holds no transition twice."""
    priority: Annotated[Literal["td_error", "loss"], AnyCase] = "td_error"
    """A transition's priority: its absolute TD error, or its loss."""
    priority_offset: Positive = 1e-6
    """Added to each priority, so that a transition with no error can still be drawn."""
    alpha: Share = 0.5
    """A transition's chance of being drawn is proportional to its priority raised to this power."""
    beta_start: Share = 0.4
    """The exponent of the importance weights at step 0."""
    beta_end: Share = 1.0
    """The exponent of the importance weights from `beta_steps` on."""
    beta_steps: Count | None = None
    """The step at which beta reaches its end. `null` means `steps`."""
    sequence_length: Annotated[PositiveCount, Field(le=2_000)] = 80
    """With `network.memory`: the most steps in a sequence. The agent learns to connect steps up to half this apart,
    and often more."""
    burn_in: Annotated[Count, Field(le=2_000)] = 20
    """With `network.memory`: the number of earlier steps that are replayed to refresh a sequence's stored state."""
    compress: bool = False
    """Keep frames in memory as lz4. The samples are the same, and Atari needs far less memory."""

    @property
    def uses_priorities(self) -> bool:
        return self.prioritized or self.sampler is not None


class Columns(Section):
    """What a table's columns mean."""

    observations: Annotated[tuple[ColumnName, ...], Field(min_length=1), BeforeValidator(one_or_more)]
    action: ColumnName
    reward: ColumnName
    episode: ColumnName | None = None
    time: ColumnName | None = None
    terminal: ColumnName | None = None


class DataConfig(Section):
    """[Logged steps](logged-data.md) to learn from."""

    path: Paths | None = None
    """A CSV, Parquet, `.npz` or HDF5 file, a list of them or a pattern such as `logs/*.csv`; or a Minari dataset's
    folder or local id."""
    columns: Columns | None = None
    """For [a table](logged-data.md#tables): the names of its columns of `observations` (a list), `action` and `reward`,
    and optionally of `episode`, `time` and `terminal`. Without them, `dqn check` proposes the lines to write."""
    use: Annotated[Literal["prefill", "demonstrations", "offline"] | None, AnyCase] = None
    """`prefill` puts the steps in the replay. `demonstrations` is DQfD. `offline` is conservative Q-learning, and takes
    no step in an environment. `null` means `prefill`, or `offline` if there is no environment."""
    weight: NonNegative = 1
    """How strongly the policy is held to the logged actions: CQL's alpha, or the weight of DQfD's margin loss. Offline,
    the default [follows from the log](logged-data.md#how-far-a-policy-may-leave-the-log)."""
    margin: NonNegative = 0.8
    """`demonstrations`: by how much a shown action should lead the others, in units of a typical reward."""
    share: Annotated[PositiveShare, Field(lt=1)] = 0.25
    """`demonstrations`: their share of each batch."""
    first_updates: Count = 5_000
    """`demonstrations`: the number of updates on them alone, before the first step in the environment."""
    final_share: PositiveShare = 0.1
    """`demonstrations`: `weight` falls to this share of itself, by the same factor at each step, so that the agent
    can leave the shown actions for better ones. With 1 it stays, as in DQfD."""
    decay_steps: Count | None = None
    """`demonstrations`: the step at which `final_share` is reached. `null` means half of `steps`."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path or ()

    @property
    def name(self) -> str:
        """For a message or a title."""
        return "".join(self.paths[:1]) + f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)


class EvalConfig(Section):
    """Evaluation during training. It has its own environments and seeds, and never changes what is learnt."""

    every: Count = 10_000
    """Steps between evaluations; there is one at the end too. 0 turns them all off."""
    starts: Count = 0
    """Skip the periodic evaluations before this step."""
    episodes: PositiveCount = 10
    """Episodes in each evaluation."""
    epsilon: Share = 0.0
    """The chance of a random action when evaluating, in `dqn eval` and `dqn play` too."""
    stop_at: Number | None = None
    """Stop training once an evaluation's mean reaches this. The evaluation then plays on until
    [luck cannot explain it](config.md#stopping-at-a-target). A preset's target applies only to its own environment."""
    at_win_rate: Share | None = None
    """With `stop_at`: also evaluate after each 10,000 steps in which at least this share of the nonzero rewards was
    positive. In a game of points won and lost, `every` can then be long, and the run still stops soon after it wins."""
    confirm_episodes: Count = 0
    """An evaluation that reaches `stop_at` plays at least this many more episodes, and is judged on them all. The
    run's result is scored on `episodes` plus these."""


class CheckpointConfig(Section):
    """How often a run saves its state for a resume. A run also saves when it ends, and on a stop signal."""

    every: Count = 100_000
    """Steps between checkpoints. 0 turns this off."""
    every_seconds: NonNegative = 900
    """Also save once this long has passed since the last checkpoint. 0 turns this off."""
    keep: PositiveCount = 2
    """The number of checkpoints to keep. With 1, there is none to fall back on if it is damaged."""
    keep_replay: bool = True
    """Keep the saved replay once the run has finished. `false` frees the disk, but a run that is then continued repeats
    its warm-up."""


class Config(Section):
    """Settings of the whole run."""

    seed: Seed = 0
    """On the same CPU with the same settings, the same seed gives the same weights."""
    steps: PositiveCount = 100_000
    """The budget in agent steps. It rounds up to a multiple of `env.num_envs`."""
    time: Duration | None = None
    """A [budget in time](config.md#a-budget-in-time), such as `90s`, `30m` or `8h`, from launch to exit. It replaces
    the `steps` of a preset or an earlier file, and a later `steps` replaces it."""
    label: Label | None = None
    """The name of this run's group in `dqn compare`, its tables and its plots."""
    backend: Annotated[Literal["auto", "eager", "compiled", "cuda_graph"], AnyCase] = "auto"
    """How the networks are computed. `eager` is plain PyTorch. `auto` and `compiled` take the compiled kernels where
    they support the run, and otherwise the fastest back end that does. `cuda_graph` replays each update as CUDA
    graphs, and is taken only when it is asked for."""
    device: Device = "auto"
    """`cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a CUDA GPU only for a network large enough to gain from it."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    """Training arithmetic. `auto` is `bf16` for the built-in torsos for large images on a CPU that has it, else
    `fp32`. The compiled back end, the weights, the output layer and evaluation are always float32."""
    threads: Threads = "auto"
    """Threads for the network, never more than the cores that the process may use. `auto` is one for a small
    network. On the compiled back end their number changes no result."""
    callbacks: Plugins = ()
    """[Your own classes or functions](python.md#callbacks), which are called as the run goes on."""
    tracking: Annotated[Literal["wandb", "mlflow"] | None, AnyCase] = None
    """Also send the config and every logged scalar to [this tracker](experiments.md#trackers)."""
    env: EnvConfig
    network: NetworkConfig = NetworkConfig()
    learner: LearnerConfig = LearnerConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    replay: ReplayConfig = ReplayConfig()
    data: DataConfig = DataConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    from_budget: dict[str, Any] = Field(default={}, exclude=True, repr=False)
    """No setting, but a note in a resolved config's file: the values that followed from its budget, by dotted key, and
    the `steps` that they were made for."""
    _loaded_from: Any = PrivateAttr((None, None))
    """Only for the Python API, where `train` is handed what `load_config` made: its sources and its values."""

    def __eq__(self, other: object) -> bool:
        """By their settings alone."""
        return isinstance(other, Config) and all(
            value == getattr(other, key) for key, value in self if key != "from_budget"
        )

    @field_serializer("steps")
    def _steps_unless_timed(self, steps: int) -> int | None:
        """With `time`, they are not known until the machine has been timed."""
        return None if self.time else steps

    @property
    def exploration_delay(self) -> int:
        return self.learner.learning_starts if self.exploration.decay_after_warm_up else 0

    @property
    def restarts_rate(self) -> bool:
        """Whether the learning rate starts again within the budget."""
        return (self.optimizer.restart_every or self.steps) < self.steps

    @property
    def is_offline(self) -> bool:
        return self.data.use == "offline"

    @property
    def uses_epsilon(self) -> bool:
        has_other_rule = self.network.head == "naf" or self.exploration.rule is not None or self.is_offline
        return not has_other_rule and (not self.network.noisy or self.exploration.with_noisy_layers)

    def plugins(self) -> list[tuple[str, Plugin]]:
        """Each with its key."""
        by_key: dict[str, list[Plugin | None]] = {
            "network.head": [self.network.custom_head],
            "learner.extra_losses": list(self.learner.extra_losses),
            "exploration.rule": [self.exploration.rule],
            "replay.sampler": [self.replay.sampler],
            "callbacks": list(self.callbacks),
        }
        return [(key, plugin) for key, plugins in by_key.items() for plugin in plugins if plugin]


SECTIONS: dict[str, type[Section]] = {
    name: info.annotation
    for name, info in Config.model_fields.items()
    if isinstance(info.annotation, type) and issubclass(info.annotation, Section)
}


def declared_keys() -> Iterator[tuple[str, FieldInfo]]:
    """Every key that holds a value, by its dotted name."""
    for name, info in Config.model_fields.items():
        if name in SECTIONS:
            yield from ((f"{name}.{key}", inner) for key, inner in SECTIONS[name].model_fields.items())
        elif not info.exclude:
            yield name, info
