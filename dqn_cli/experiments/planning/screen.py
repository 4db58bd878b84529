"""`dqn sweep --screen`: the runs that test many switches at once."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dqn_cli.config.loading import stack
from dqn_cli.config.yaml_io import Layer
from dqn_cli.core.errors import InputError
from dqn_cli.experiments.planning.planner import PlannedRun, Planner
from dqn_cli.experiments.planning.screen_design import block_rows, pairs_per_block
from dqn_cli.experiments.planning.screen_file import Block, Screen, Switch, read_screen
from dqn_cli.experiments.planning.sweep import plan_variant
from dqn_cli.experiments.planning.variants import (
    Axis,
    Variant,
    check_count,
    check_distinct_keys,
    grid_points,
    read_axis,
)


def plan_screen(
    planner: Planner,
    out: Path,
    assignments: Sequence[str],
    grid: Sequence[str],
    seeds: Sequence[int],
    environments: Sequence[tuple[str, Layer]] = (),
) -> tuple[Screen, list[PlannedRun]]:
    """Block by block, so that a screen that is cut short has whole pairs. The caller writes the screen."""
    axes = [_read_switch(assignment) for assignment in assignments]
    check_distinct_keys([*grid, *assignments])
    points = {point.words: point for point in grid_points(grid, environments, runs_each=2 * len(seeds))}
    _check_switches_matter(planner, next(iter(points.values())), axes)
    wanted = [(words, seed) for seed in seeds for words in points]
    screen = _extended(read_screen(out), tuple(map(_switch, axes)), wanted, out)
    by_place = {(block.point, block.seed): block for block in screen.blocks}
    blocks = [by_place[place] for place in wanted]
    check_count(sum(len(block.rows) for block in blocks))

    blocks_of_variant = defaultdict(list)
    for block in blocks:
        for row in block.rows:
            blocks_of_variant[block.point, row].append(block)
    runs: dict[tuple[Block, str], PlannedRun] = {}
    for (words, row), its_blocks in blocks_of_variant.items():
        layers = (axis[letter == "B"][1] for axis, letter in zip(axes, row, strict=True))
        variant = Variant((*words, row), (*points[words].layers, *layers))
        try:
            planned = plan_variant(planner, out, variant, [block.seed for block in its_blocks])
        except InputError as error:
            raise InputError(f"In {variant.name} ({screen.settings(row)}): {error}") from None
        runs |= {(block, row): run for block, run in zip(its_blocks, planned, strict=True)}
    return screen, [runs[block, row] for block in blocks for row in block.rows]


def _read_switch(assignment: str) -> Axis:
    axis = read_axis(assignment, "--screen")
    if len(axis) != 2:
        key = assignment.partition("=")[0]
        raise InputError(f"--screen {key} needs two different values, and has {len(axis)}. Write it as {key}=A,B.")
    if stack(layer for _, layer in axis).env_id:
        raise InputError(
            "An environment cannot be a switch, as its scores have a scale of their own. Give it with --grid."
        )
    return axis


def _switch(axis: Axis) -> Switch:
    (key, _, first), (_, _, second) = (word.partition("=") for word, _ in axis)
    return Switch(key=key, values=(first, second))


def _check_switches_matter(planner: Planner, point: Variant, axes: Sequence[Axis]) -> None:
    """Two spellings of one value, or a later switch that sets the same key, would leave only noise to measure."""
    for axis in axes:
        sides = ([each[side if each is axis else 0][1] for each in axes] for side in (0, 1))
        try:
            first, second = (planner.resolve([*point.layers, *layers]) for layers in sides)
        except InputError:
            # The design may not have this combination. If it has, planning that run says what is wrong with it.
            continue
        if first == second:
            raise InputError(f"--screen {_switch(axis).key}: both values give the same config. Change one of them.")


def _extended(
    stored: Screen | None, switches: tuple[Switch, ...], wanted: Sequence[tuple[tuple[str, ...], int]], out: Path
) -> Screen:
    """The blocks that the folder has keep their rows, and new ones are of the same size."""
    if stored and stored.switches != switches:
        theirs = " ".join(f"--screen {switch.key}={','.join(switch.values)}" for switch in stored.switches)
        raise InputError(f"{out} holds a screen of other switches: {theirs}. Give those, or choose a new --out.")
    blocks = list(stored.blocks) if stored else []
    pairs = len(blocks[0].rows) // 2 if blocks else pairs_per_block(len(switches), len(wanted))
    known = {(block.point, block.seed) for block in blocks}
    for point, seed in (place for place in wanted if place not in known):
        blocks.append(Block(point=point, seed=seed, rows=tuple(block_rows(len(blocks), len(switches), pairs))))
    return Screen(switches=switches, blocks=tuple(blocks))
