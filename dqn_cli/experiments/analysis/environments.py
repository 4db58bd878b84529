"""Finding the runs under some folders, with what `dqn compare` needs to know of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import redact
from dqn_cli.envs.ids import rom_name
from dqn_cli.experiments.planning.folders import EARLIER_BUDGETS
from dqn_cli.experiments.reading import DamagedLogError, closing_score
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import Record, RunDirectory
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.user_code import all_code, file_of


@dataclass(frozen=True)
class StoredRun:
    directory: RunDirectory
    config: Config
    record: Record
    score: float | None
    code_hashes: dict[str, str]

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

    @property
    def random_score(self) -> float | None:
        levels = self.record.levels
        return levels.random.mean if levels and levels.random else None


def game_of(env_id: str) -> str:
    """What tells environments apart. An Atari game has several ids, which differ only in their protocol."""
    return rom_name(env_id) if is_atari(env_id) else env_id


def by_game(runs: Iterable[StoredRun]) -> dict[str, list[StoredRun]]:
    games = defaultdict(list)
    for run in runs:
        games[run.game].append(run)
    return dict(games)


def failure_score(runs: Iterable[StoredRun]) -> float | None:
    """What a run that learnt nothing would score in these runs' environment, if they noted it."""
    return min((run.random_score for run in runs if run.random_score is not None), default=None)


def environment_names(runs: Sequence[StoredRun]) -> dict[str, str]:
    """For each game, its id with no secret or folder in it. Two that would then be alike are numbered."""
    ids = {game: " or ".join(sorted({run.config.env.id for run in each})) for game, each in by_game(runs).items()}
    short = {game: redact(Path(name).name if file_of(name) else name) for game, name in ids.items()}
    if len(set(short.values())) == len(short):
        return short
    return {game: f"{name} ({number})" for number, (game, name) in enumerate(short.items(), 1)}


def find_files(folder: Path, name: str) -> list[Path]:
    """At any depth, and through a link in the folder itself. What a sweep has set aside is left out."""
    found = {*folder.rglob(name), *folder.glob(f"*/{name}")} if folder.is_dir() else set()
    current = (path for path in found if EARLIER_BUDGETS not in path.relative_to(folder).parts)
    return sorted(current, key=lambda path: (len(path.parts), path))


def find_runs(folders: Sequence[Path]) -> tuple[list[StoredRun], list[str]]:
    """The runs, and a warning for each that cannot be read."""
    runs, warnings, seen = [], [], set()
    for folder in folders:
        if not (records := find_files(folder, "run.json")):
            raise InputError(f"{folder} holds no run. Give run directories, or the folder of a sweep.")
        for directory in (RunDirectory(path.parent) for path in records if path.resolve() not in seen):
            seen.add(directory.record.resolve())
            try:
                runs.append(_read_run(directory))
            except DamagedLogError as error:
                warnings.append(f"{error} Its run is left out.")
            except InputError as error:
                cause = str(error).partition("\n")[0]
                warnings.append(f"{directory.path} cannot be read as a run, and is left out. {cause}")
    return runs, warnings


def _read_run(directory: RunDirectory) -> StoredRun:
    record, config = directory.read_record(), read_config(directory.config)
    if record is None:
        raise InputError(f"{directory.record} is damaged.")
    # The environment's name is looked up now, so that a game which is not installed costs only its own runs.
    game_of(config.env.id)
    # Without its policy, which has the hashes, a run of unknown code stays apart from the runs of known code.
    has_hashes = bool(all_code(config)) and directory.last_policy.exists()
    code_hashes = read_policy(directory.last_policy).code_hashes if has_hashes else {}
    return StoredRun(directory, config, record, closing_score(directory), code_hashes)
