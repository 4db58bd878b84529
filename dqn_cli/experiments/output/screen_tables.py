"""A screen's effects as a table for the terminal or a paper, as CSV and as JSON."""

from typing import Any

from dqn_cli.core.messages import columns, printable
from dqn_cli.core.redaction import redact
from dqn_cli.experiments.analysis.effects import POWER, Effect
from dqn_cli.experiments.analysis.screen_results import ScreenResult
from dqn_cli.experiments.output.markup import Cell, Table, as_csv
from dqn_cli.experiments.output.tables import digits_for

_HEADER = ["Switch", "From", "To", "Effect", "95% interval", "Could see", "Verdict"]


def for_terminal(result: ScreenResult) -> str:
    return "\n".join([columns([_HEADER, *_rows(result)], left_aligned=3), "", *map(printable, _notes(result))])


def for_paper(result: ScreenResult, warnings: list[str]) -> Table:
    rows = [list(map(Cell, row)) for row in _rows(result)]
    return Table(_HEADER, [("", rows)], [*_notes(result), *(f"Warning: {warning}" for warning in warnings)])


def effects_as_csv(result: ScreenResult) -> str:
    rows: list[list[str | float]] = [["key", "from", "to", "effect", "effect_low", "effect_high", "detectable"]]
    for switch, effect in zip(result.switches, result.effects, strict=True):
        numbers = (effect.value, *(effect.ci95 or (None, None)), effect.detectable)
        rows.append([switch.key, *redact(switch.values), *("" if each is None else each for each in numbers)])
    return as_csv(rows)


def as_json(result: ScreenResult) -> dict[str, Any]:
    pairs = list(zip(result.switches, result.effects, strict=True))
    return {
        "effects": [{"key": switch.key, "effect": effect.value, "ci95": effect.ci95} for switch, effect in pairs],
        "screen": {
            "unit": result.scale.unit,
            "planned": result.planned,
            "finished": result.finished,
            "failed": result.failed,
            "values": {switch.key: redact(switch.values) for switch, _ in pairs},
            "detectable": {switch.key: effect.detectable for switch, effect in pairs},
            "no_interval": {switch.key: effect.why_none for switch, effect in pairs if effect.why_none},
        },
    }


def verdict(effect: Effect) -> str:
    if effect.ci95 is None:
        return "unknown"
    return "better" if effect.ci95[0] > 0 else "worse" if effect.ci95[1] < 0 else "not shown"


def _rows(result: ScreenResult) -> list[list[str]]:
    def written(value: float | None, sign: str = "+") -> str:
        return "none" if value is None else _number(result, value, sign)

    return [
        [
            switch.key,
            *redact(switch.values),
            written(effect.value),
            " to ".join(map(written, effect.ci95 or [None])),
            written(effect.detectable, sign=""),
            verdict(effect),
        ]
        for switch, effect in zip(result.switches, result.effects, strict=True)
    ]


def _notes(result: ScreenResult) -> list[str]:
    notes = [f"{result.finished} of {result.planned} runs are finished. {result.scale.meaning}"]
    if result.failed:
        notes.append(f"{result.failed} run(s) failed, and each counts as the worst run of its environment.")
    if sizes := [effect.detectable for effect in result.effects if effect.detectable]:
        notes += [
            f"These runs could see an effect of about {_number(result, sorted(sizes)[len(sizes) // 2], '')}: one that "
            f"large shows {POWER:.0%} of the time. To halve that takes four times the seeds.",
            "One useless switch in twenty shows an effect by luck, so confirm a gain on other seeds.",
        ]
    reasons = dict.fromkeys(effect.why_none for effect in result.effects if effect.why_none)
    return notes + [f"A switch has no interval where {why}." for why in reasons]


def _number(result: ScreenResult, value: float, sign: str) -> str:
    if result.scale.is_share:
        return f"{value:{sign}z,.0%}"
    digits = digits_for(end for effect in result.effects for end in effect.ci95 or [effect.value or 0])
    return f"{value:{sign}z,.{digits}f}"
