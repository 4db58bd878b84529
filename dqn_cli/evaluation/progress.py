"""What the progress display says of an evaluation."""

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.messages import say
from dqn_cli.core.progress import Progress
from dqn_cli.envs.factory import no_time_limit, step_limit

# With no time limit, an episode this long may never end.
LONG_EPISODE_STEPS = 5_000


class EvaluationProgress:
    """An evaluation that is over in a moment shows nothing."""

    def __init__(self, config: EnvConfig, episodes: int, doing: str = "evaluating") -> None:
        self._doing = doing
        self._episodes, self._ended, self._steps = episodes, 0, 0
        self._warning = None if step_limit(config) else no_time_limit(config)
        self._progress = Progress(transient=True)
        self.close = self._progress.close

    def advance(self, steps: int, ended: int, longest_episode: int) -> None:
        self._steps += steps
        self._ended += ended
        is_due = self._progress.is_due()
        if self._warning and longest_episode >= LONG_EPISODE_STEPS:
            say(f"Warning: An episode has gone on for {longest_episode:,} steps. {self._warning}")
            self._warning, is_due = None, True
        if is_due:
            status = f"{self._doing}: {self._ended}/{self._episodes} episodes, {self._steps:,} steps played"
            self._progress.show(self._ended, self._episodes, status)
