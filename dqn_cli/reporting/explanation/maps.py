"""The action over one or two features, drawn from the states themselves."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from dqn_cli.core.experience import Array
from dqn_cli.core.messages import printable
from dqn_cli.reporting.drawing import COLOURS, GREY, chart_style, svg
from dqn_cli.reporting.explanation.features import Entry

CELLS, MAX_DISTINCT, MAX_TICKS, MAX_LABEL = 24, 32, 8, 40
# At each end. A glitch would otherwise squeeze all other states into one cell.
LEFT_OUT_SHARE = 0.002
# A feature that nearly always has one of a few values gets a cell for each of those.
COMMON_SHARE, COMMON_TOTAL = 0.005, 0.95


@dataclass(frozen=True)
class Scale:
    """How one feature is cut into cells."""

    name: str
    cells: Array
    """Each state's, or -1 if it is not drawn."""
    count: int
    ends: tuple[float, float]
    ticks: Array | None = None
    """The cells' values, where each has only one."""


def scale_of(name: str, values: Array, is_category: bool) -> Scale:
    found, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    drawn = np.sort(np.argsort(-counts, kind="stable")[:MAX_DISTINCT])
    is_few = is_category or len(found) <= MAX_DISTINCT
    if not is_few:
        drawn = drawn[counts[drawn] >= COMMON_SHARE * len(values)]
    if is_few or (len(drawn) > 1 and counts[drawn].sum() >= COMMON_TOTAL * len(values)):
        cells = np.where(np.isin(places, drawn), np.searchsorted(drawn, places), -1)
        return Scale(name, cells, len(drawn), (-0.5, len(drawn) - 0.5), found[drawn])
    values = values.astype(float)
    low, high = np.quantile(values, [LEFT_OUT_SHARE, 1 - LEFT_OUT_SHARE])
    low, high = (low, high) if low < high else (values.min(), values.max())
    cells = np.minimum((values.clip(low, high) - low) / (high - low) * CELLS, CELLS - 1).astype(int)
    return Scale(name, np.where((values >= low) & (values <= high), cells, -1), CELLS, (low, high))


def palette(entry: Entry, *actions: Array) -> dict[int, str]:
    """A colour for each of the commonest values, in their own order. The rest are grey."""
    counts = np.bincount(np.concatenate(actions)) if entry.labels else np.zeros(0)
    common = np.argsort(-counts, kind="stable")[: min(len(COLOURS), np.count_nonzero(counts))]
    return dict(zip(sorted(common.tolist()), COLOURS, strict=False))


def draw_map(
    scales: list[Scale], entry: Entry, actions: Array, colours: dict[int, str], ends: tuple[float, float]
) -> bytes:
    """A cell has its commonest action's colour, or its mean on a scale between `ends`. One with no state is white."""
    across, up = scales[0], scales[1] if len(scales) > 1 else Scale("", np.zeros(len(actions), int), 1, (0, 1))
    is_drawn = (across.cells >= 0) & (up.cells >= 0)
    cells, actions = (up.cells * across.count + across.cells)[is_drawn], actions[is_drawn]
    picture = np.full((up.count * across.count, 4) if entry.labels else up.count * across.count, np.nan)
    for cell in np.unique(cells):
        there = actions[cells == cell]
        if entry.labels:
            commonest = int(entry.typical(there))
            picture[cell] = (*to_rgb(colours.get(commonest, GREY)), max((there == commonest).mean() ** 2, 0.15))
        else:
            picture[cell] = there.mean()
    picture = (np.nan_to_num(picture) if entry.labels else picture).reshape(up.count, across.count, *picture.shape[1:])
    with chart_style():
        figure = Figure(figsize=(4.8, 3.8 if len(scales) > 1 else 1.5), layout="constrained")
        axes = figure.subplots()
        image = axes.imshow(
            picture, "viridis", origin="lower", aspect="auto", interpolation="none", extent=(*across.ends, *up.ends)
        )
        _label(axes.xaxis, across)
        if len(scales) > 1:
            _label(axes.yaxis, up)
        else:
            axes.set_yticks([])
        if not entry.labels:
            image.set_clim(*ends)
            figure.colorbar(image).set_label(_short(entry.name), parse_math=False)
        return svg(figure)


def _label(axis: Axis, scale: Scale) -> None:
    axis.set_label_text(_short(scale.name), parse_math=False)
    if scale.ticks is not None:
        places = np.arange(0, scale.count, -(-scale.count // MAX_TICKS))
        axis.set_ticks(places, [f"{value:z.6g}" for value in scale.ticks[places].tolist()])


def _short(name: str) -> str:
    text = printable(name)
    return text if len(text) <= MAX_LABEL else f"{text[: MAX_LABEL // 2]}…{text[1 - MAX_LABEL // 2 :]}"
