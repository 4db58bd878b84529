"""Contestants that take turns, and the tables of their figures."""

import statistics
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing

from benchmarking.contestant import Contestant
from benchmarking.floor import Floor

TIME_GOES_TO = ("emulation", "acting", "sampling", "update")


def race(contestants: Sequence[Contestant], baselines: Sequence[str], floor: Floor | None, rounds: int) -> None:
    """Prints their speeds, with a column of ratios for each of `baselines`, and closes them."""
    floor_speeds = []
    with ExitStack() as stack:
        for contestant in contestants:
            stack.enter_context(closing(contestant))
        for contestant in contestants:
            contestant.ready.result()
        for _ in range(rounds):
            for contestant in contestants:
                contestant.take_turn()
            floor_speeds += [floor.steps_per_second()] if floor else []
        entries = [
            (each.name, each.read("description"), each.speeds, f"{each.peak_bytes / 1e6:,.0f} MB")
            for each in contestants
        ]
        clocks = {each.name: seconds for each in contestants if (seconds := each.read("seconds"))}
    entries += [("Floor", floor.description, floor_speeds, "")] if floor else []
    speeds_of = {each.name: each.speeds for each in contestants}
    print_table(
        ["", "Setting", "Steps/s", *(f"Against {name} (range)" for name in baselines), "Peak memory"],
        (
            [name, setting, median(speeds), *(ratio(speeds, speeds_of[each]) for each in baselines), memory]
            for name, setting, speeds, memory in entries
        ),
    )
    print_table(
        ["Share of the time", *TIME_GOES_TO],
        ([name, *(f"{spent[part] / spent.total():.0%}" for part in TIME_GOES_TO)] for name, spent in clocks.items()),
    )


def median(figures: Sequence[float], digits: int = 0) -> str:
    return f"{statistics.median(figures):,.{digits}f}"


def ratio(figures: Sequence[float], baseline: Sequence[float]) -> str:
    """The median and the range, over the rounds."""
    ratios = [figure / other for figure, other in zip(figures, baseline, strict=True)]
    return f"{median(ratios, 2)}× ({min(ratios):.2f}–{max(ratios):.2f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
