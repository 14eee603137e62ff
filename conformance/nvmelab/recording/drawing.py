"""Draws a chart with matplotlib: one panel for each recording, all on the same scales."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nvmelab.recording.charts import RED, Chart, Series
from nvmelab.recording.reading import Recording
from nvmelab.report.text import excerpt

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INK, _FAINT, _LINE = "#18212c", "#596472", "#dbe0e6"
"""The report's colours, which recording.html finds in order to follow a dark theme."""
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "nvmelab",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _INK,
    "axes.edgecolor": _FAINT,
    "axes.labelcolor": _FAINT,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _LINE,
    "grid.linewidth": 0.6,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "ytick.left": False,
    "lines.linewidth": 1.3,
}
# These are in inches.
_WIDTH, _PANEL_HEIGHT, _LEFT, _RIGHT, _BOTTOM, _LINE_HEIGHT = 13, 1.35, 0.85, 0.25, 0.3, 0.22
_LEGEND_CHARACTERS = 130
_LABEL_CHARACTERS = 130
_TIME_UNITS = ((3600, "h"), (60, "min"), (1, "s"))


def svg(chart: Chart, recordings: Sequence[Recording]) -> str:
    """An element for a page. The same recordings always give the same text."""
    from matplotlib import style

    text = io.StringIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser sets the text, so it does not matter what matplotlib's own font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        unsaid = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure(chart, recordings).savefig(text, format="svg", metadata=unsaid, transparent=True)
    return text.getvalue()[text.getvalue().index("<svg") :]


def figure(chart: Chart, recordings: Sequence[Recording]) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    count = len(recordings)
    widest = max(len(series.name) for series in chart.series) + 8
    columns = max(_LEGEND_CHARACTERS // widest, 1)
    top = _LINE_HEIGHT * (math.ceil(len(chart.series) / columns) + (count > 1) + 0.6)
    height = _BOTTOM + _PANEL_HEIGHT + top
    drawn = Figure(figsize=(_WIDTH, height))
    margins = {"left": _LEFT / _WIDTH, "right": 1 - _RIGHT / _WIDTH, "wspace": 0.035 * count}
    margins |= {"bottom": _BOTTOM / height, "top": 1 - top / height}
    panels = drawn.subplots(1, count, sharex=True, sharey=True, squeeze=False, gridspec_kw=margins)
    longest = max(recording.whole["time_s"] for recording in recordings)
    scale, unit = next((each for each in _TIME_UNITS if longest >= 5 * each[0]), _TIME_UNITS[-1])

    for panel, recording in zip(panels[0], recordings, strict=True):
        _plot(panel, chart, recording, scale)
        if count > 1:
            label = excerpt(recording.label, _LABEL_CHARACTERS // count)
            panel.set_title(label, loc="left", fontsize=9.5, y=1, pad=5)
    first: Axes = panels[0][0]
    first.set_xlim(0, longest / scale)
    first.xaxis.set_major_locator(MaxNLocator(max(16 // count, 4), steps=[1, 2, 5, 10]))
    first.xaxis.set_major_formatter(FuncFormatter(lambda time, _: f"{time:g} {unit}"))
    values = [v for each in recordings for s in chart.series for v in map(s.value, each.rows) if v]
    if chart.is_logarithmic:
        low = math.floor(math.log10(min(values)))
        first.set_yscale("log")
        first.set_ylim(10**low, 10 ** math.ceil(math.log10(max(values) * 1.05)))
        first.yaxis.set_major_locator(LogLocator(numticks=8))
        first.yaxis.set_minor_locator(NullLocator())
    else:
        # A panel is empty if its drive lacks what the chart shows, and then has no finite limits.
        tops = filter(math.isfinite, (panel.dataLim.ymax for panel in panels[0]))
        first.set_ylim(0, max(tops) * 1.08)
        is_whole = all(value == round(value) for value in values) and chart.is_stacked
        first.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole))
    first.yaxis.set_major_formatter(FuncFormatter(lambda value, _: chart.unit(value)))

    drawn.text(0, 1 - 0.06 / height, chart.title, size=11.5, weight="bold", va="top")
    drawn.legend(
        *first.get_legend_handles_labels(),
        loc="upper right",
        bbox_to_anchor=(margins["right"], 1),
        borderaxespad=0.1,
        ncols=columns,
        frameon=False,
        handlelength=1.3,
        columnspacing=1.5,
    )
    return drawn


def _plot(panel: Axes, chart: Chart, recording: Recording, scale: float) -> None:
    """Each row is a step as wide as its interval, so an area is an amount."""
    rows = recording.rows
    edges = [rows[0]["time_s"] - rows[0]["interval_s"], *(row["time_s"] for row in rows)]
    edges = [edge / scale for edge in edges]

    def steps(series: Series, gap: float) -> list[float]:
        values = [series.value(row) for row in (*rows, rows[-1])]
        return [gap if it is None or (chart.is_logarithmic and not it) else it for it in values]

    if chart.is_stacked:
        panel.stackplot(
            edges,
            [steps(series, 0) for series in chart.series],
            labels=[series.name for series in chart.series],
            colors=[series.colour for series in chart.series],
            step="post",
            linewidth=0,
        )
    else:
        for series in chart.series:
            values = steps(series, math.nan)
            panel.stairs(values[:-1], edges, baseline=None, color=series.colour, linewidth=1.3)
            panel.plot([], [], color=series.colour, label=series.name, linewidth=2)
    if cuts := [(edges[n] + edges[n + 1]) / 2 for n, it in enumerate(rows) if it.get("power_cuts")]:
        across = panel.get_xaxis_transform()
        panel.vlines(cuts, 0, 1, transform=across, colors=RED, linestyles="dashed", linewidth=1)
