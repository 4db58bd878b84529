"""The runs of a comparison, by the environment that each is of."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from dqn_cli.config.atari import is_atari
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import redact
from dqn_cli.envs.ids import rom_name
from dqn_cli.experiments.planning.folders import EARLIER_BUDGETS
from dqn_cli.runs.finding import find_runs
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.tables import DamagedLogError
from dqn_cli.user_code import file_of


class ComparedRun(StoredRun):
    @cached_property
    def game(self) -> str:
        return game_of(self.config.env.id)

    @property
    def is_atari(self) -> bool:
        return is_atari(self.config.env.id)

    @property
    def time(self) -> str | None:
        """Its time budget, in the largest unit that gives a whole number."""
        if (seconds := self.record.time_budget) is None:
            return None
        size, unit = next((pair for pair in ((3_600, "h"), (60, "m")) if not seconds % pair[0]), (1, "s"))
        return f"{seconds / size:.10g}{unit}"


def read_runs(folders: Sequence[Path]) -> tuple[list[ComparedRun], list[str]]:
    """The runs, and a warning for each that cannot be read. What a sweep has set aside is left out."""
    runs, warnings, seen = [], [], set()
    for folder in folders:
        if not (directories := find_runs(folder, skipped=[EARLIER_BUDGETS])):
            raise InputError(f"{folder} holds no run. Give run directories, or the folder of a sweep.")
        for directory in (each for each in directories if each.record.resolve() not in seen):
            seen.add(directory.record.resolve())
            try:
                run = ComparedRun.read(directory)
                # These are read now, so that a damaged file or a game that is not installed costs only its own run.
                _ = run.game, run.closing_score, run.code_hashes
                runs.append(run)
            except DamagedLogError as error:
                warnings.append(f"{error} Its run is left out.")
            except InputError as error:
                cause = str(error).partition("\n")[0]
                warnings.append(f"{directory.path} cannot be read as a run, and is left out. {cause}")
    return runs, warnings


def game_of(env_id: str) -> str:
    """What tells environments apart. An Atari game has several ids, which differ only in their protocol."""
    return rom_name(env_id) if is_atari(env_id) else env_id


def by_game(runs: Iterable[ComparedRun]) -> dict[str, list[ComparedRun]]:
    games = defaultdict(list)
    for run in runs:
        games[run.game].append(run)
    return dict(games)


def failure_score(runs: Iterable[ComparedRun]) -> float | None:
    """What a run that learnt nothing would score in these runs' environment, if they noted it."""
    return min((run.levels.random.mean for run in runs if run.levels.random), default=None)


def environment_names(runs: Sequence[ComparedRun]) -> dict[str, str]:
    """For each game, its id or its log, with no secret or folder in it. Two that would then be alike are numbered."""
    short = {game: " or ".join(sorted(set(map(_short_name, each)))) for game, each in by_game(runs).items()}
    if len(set(short.values())) == len(short):
        return short
    return {game: f"{name} ({number})" for number, (game, name) in enumerate(short.items(), 1)}


def _short_name(run: ComparedRun) -> str:
    name = run.config.env.id if run.has_env else run.log_name
    return str(redact(Path(name).name if file_of(name) else name))
