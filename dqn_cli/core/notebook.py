"""Showing things in a notebook's cell. It needs no widgets, so it works in any front end and in a saved notebook."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from html import escape
from typing import Any

from dqn_cli.core.messages import figure, printable

MAX_LISTED = 5
_CELL = "text-align: left; vertical-align: top"


class LiveBar:
    """One output of the cell, which is replaced as the work goes on."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, share: float, status: str) -> None:
        status = printable(status)
        bar = f'<progress value="{share:.3f}" style="vertical-align: middle; margin-right: 0.5em"></progress>'
        self._display({"text/html": f"<div>{bar}{escape(status)}</div>", "text/plain": f"{share:.0%} {status}"})

    def clear(self) -> None:
        if self._handle:
            self._display({"text/plain": ""})

    def _display(self, content: dict[str, str]) -> None:
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = sys.modules["IPython.display"].display(content, raw=True, display_id=True)


class ShownAsTable:
    """For a dataclass. A notebook shows it with a row for each field that has a value."""

    def _repr_html_(self) -> str:
        rows = (
            f'<tr><th style="{_CELL}">{_text(name)}</th><td style="{_CELL}">{_text(value)}</td></tr>'
            for name, value in _rows(self)
        )
        # The classes keep JupyterLab and the classic notebook from reading text between dollar signs as a formula.
        return f'<table class="mathjax_ignore tex2jax_ignore">{"".join(rows)}</table>'


def _rows(record: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    for field in fields(record):
        name, value = prefix + field.name, getattr(record, field.name)
        if is_dataclass(value):
            yield from _rows(value, f"{name}.")
        elif isinstance(value, list) and all(map(is_dataclass, value)):
            yield from ((name, finding.message) for finding in value)
        elif text := _described(name, value):
            yield name, text


def _described(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {text}" for key, inner in value.items() if (text := _described(str(key), inner)))
    if isinstance(value, tuple | list):
        if len(value) > MAX_LISTED and all(isinstance(each, int | float) for each in value):
            low, high = figure(min(value)), figure(max(value))
            return f"{len(value):,} values, " + (f"all {low}" if low == high else f"from {low} to {high}")
        return (" to " if name.endswith("ci95") else ", ").join(_described("", each) for each in value)
    if isinstance(value, float):
        return figure(value)
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def _text(text: str) -> str:
    return escape(printable(text))
