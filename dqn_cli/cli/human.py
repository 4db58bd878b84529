"""`dqn play --human` and `dqn record --human`."""

import statistics
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, TextIO

from dqn_cli import user_code
from dqn_cli.cli.streams import results_only
from dqn_cli.config.loading import Sources, resolve, stack
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import figure, say
from dqn_cli.core.seeding import Stream
from dqn_cli.core.signals import stop_signals
from dqn_cli.envs.factory import probe_spec
from dqn_cli.evaluation import scoring
from dqn_cli.evaluation.human.board_window import WindowScreen
from dqn_cli.evaluation.human.duel import Screen, duel
from dqn_cli.evaluation.human.solo import play_by_hand
from dqn_cli.evaluation.human.terminal import TerminalScreen
from dqn_cli.evaluation.opening import Opened, open_player
from dqn_cli.evaluation.recording import Recording, log_writer, require_recordable
from dqn_cli.evaluation.rollout import Seeds
from dqn_cli.evaluation.window import require_display

_NEEDS_A_WINDOW = "To play from the keyboard, run dqn on a desktop."


class Options(NamedTuple):
    episodes: int
    seed: int
    fps: float | None
    render: bool = False
    values: bool = False
    agent_first: bool = False


def play(checkpoint: Path | None, changes: Sequence[Layer], trust_code: bool, options: Options) -> int:
    """Returns the exit status."""
    out = sys.stdout
    with results_only():
        policy = open_player(checkpoint, changes, "cpu", trust_code)
        with stop_signals() as stop, user_code.using_snapshot():
            if policy.spec.is_game:
                _play_against(policy, options, out)
            else:
                _play_beside(policy, options, out, stop.is_requested)
    return stop.exit_status


def _play_against(policy: Opened, options: Options, out: TextIO) -> None:
    with ExitStack() as stack:
        screen: Screen
        if options.render:
            require_display("Leave --render out, to play in the terminal.")
        say(f"You play against {policy}.")
        if options.render:
            screen = stack.enter_context(closing(WindowScreen(f"dqn: {policy.config.env.id}", options.values)))
        else:
            screen = TerminalScreen(sys.stdin, out, options.values)
        scores = list(duel(policy, screen, options.episodes, options.seed, options.agent_first, options.render))
    wins, draws = sum(score > 0 for score in scores), scores.count(0)
    print(f"You won {wins}, drew {draws} and lost {len(scores) - wins - draws}.", file=out)


def _play_beside(policy: Opened, options: Options, out: TextIO, cancelled: Callable[[], bool]) -> None:
    if options.values or options.agent_first:
        raise InputError(f"--values and --agent-first are for games for two, and {policy.config.env.id} is for one.")
    require_display(_NEEDS_A_WINDOW)
    seeds, scores = Seeds(options.seed, Stream.FINAL_EVALUATION), []
    for episode, is_whole in play_by_hand(policy.config.env, options.episodes, seeds, options.fps, cancelled):
        scores.append(float(episode.rewards.sum()))
        left = "" if is_whole else ", where you left it"
        print(f"Episode {len(scores)}: score {scores[-1]:,.6g} in {len(episode.rewards):,} steps{left}", file=out)
        out.flush()
    if scores:
        say(f"Now it is the turn of {policy}.")
        with scoring.player_of(policy, None) as player:
            its = scoring.score(player, len(scores), options.seed).mean
        count = f"Over {len(scores)} episode(s)"
        print(f"{count}, you scored {figure(statistics.fmean(scores))} and the agent {figure(its)}.", file=out)


def record(
    checkpoint: Path | None, changes: Sequence[Layer], trust_code: bool, out: Path, options: Options
) -> Recording:
    """With an environment and no checkpoint, no policy is needed. A stop signal ends the play, and keeps it."""
    if checkpoint is None and stack(changes).env_id:
        config = resolve(Sources([], list(changes), None), probe_spec).env
    else:
        config = open_player(checkpoint, changes, "cpu", trust_code).config.env
    require_recordable(config)
    require_display(_NEEDS_A_WINDOW)
    with stop_signals() as stop, user_code.using_snapshot():
        write, spec = log_writer(out, config), probe_spec(config.for_evaluation())
        stop.defer()
        seeds = Seeds(options.seed, Stream.RECORDING)
        with closing(play_by_hand(config, options.episodes, seeds, options.fps, stop.is_requested)) as played:
            return write(spec, (episode for episode, _ in played))
