"""Reads the data back out of a matplotlib figure, so that a client can draw it again."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.dates import ConciseDateConverter, DateConverter, _SwitchableDateConverter, num2date
from matplotlib.patches import Wedge

Chart = dict[str, Any]

_UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")


def describe(figure: Any) -> Chart:
    charts = [_chart(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}


def _chart(axes: Any) -> Chart:
    chart = {"title": axes.get_title() or None}
    if wedges := [patch for patch in axes.patches if isinstance(patch, Wedge)]:
        return chart | {"type": "pie", "elements": [*map(_slice, wedges)]}
    plane = chart | _label("x", axes.get_xlabel()) | _label("y", axes.get_ylabel())
    if bars := [*_bars(axes)]:
        return plane | {"type": "bar", "elements": bars}
    if boxes := [*_boxes(axes)]:
        return plane | {"type": "box_and_whisker", "elements": boxes}
    lines = [(line, line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData]
    dots = [(each, each.get_offsets()) for each in axes.collections if isinstance(each, PathCollection)]
    if not (lines or dots):
        return chart | {"type": "unknown", "elements": []}
    x, y = _Axis(axes.xaxis), _Axis(axes.yaxis)
    elements = [
        {"label": _name(artist, number), "points": [[x.value(a), y.value(b)] for a, b in points.tolist()]}
        for number, (artist, points) in enumerate(lines or dots)
    ]
    return plane | x.fields("x") | y.fields("y") | {"type": "line" if lines else "scatter", "elements": elements}


def _label(axis: str, text: str) -> Chart:
    unit = _UNIT.search(text)
    return {f"{axis}_label": text or None, f"{axis}_unit": unit and unit[1]}


def _name(artist: Any, number: int) -> str:
    label = str(artist.get_label() or "_")
    return f"Group {number}" if label.startswith("_") else label


def _number(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


class _Axis:
    def __init__(self, axis: Any) -> None:
        self._axis = axis
        converter = axis.get_converter()
        self._dates = isinstance(converter, DateConverter | ConciseDateConverter | _SwitchableDateConverter)
        self._words = type(converter).__name__ == "StrCategoryConverter"

    def value(self, position: float | None) -> float | str | None:
        number = _number(position)
        return num2date(number).isoformat() if self._dates and number is not None else number

    def fields(self, name: str) -> Chart:
        scale = "datetime" if self._dates else "categorical" if self._words else self._axis.get_scale()
        return {
            f"{name}_scale": scale,
            f"{name}_ticks": [self.value(tick) for tick in self._axis.get_ticklocs()],
            f"{name}_tick_labels": [label.get_text() for label in self._axis.get_ticklabels()],
        }


def _slice(wedge: Any) -> Chart:
    return {"label": wedge.get_label(), "angle": round(float(wedge.theta2 - wedge.theta1), 4), "radius": float(wedge.r)}


def _tick(axis: Any, position: float) -> str:
    """The label that something at this position stands by: the nearest, where the ticks were placed by name."""
    ticks = [*zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=False)]
    if not ticks or type(axis.get_major_locator()).__name__ not in ("FixedLocator", "StrCategoryLocator"):
        return str(_Axis(axis).value(round(position, 10)))
    return str(min(ticks, key=lambda tick: abs(tick[0] - position))[1].get_text())


def _bars(axes: Any) -> Iterator[Chart]:
    for number, group in enumerate(each for each in axes.containers if isinstance(each, BarContainer)):
        lying = group.orientation == "horizontal"
        for bar, value in zip(group.patches, group.datavalues, strict=True):
            label = _tick(axes.yaxis if lying else axes.xaxis, bar.get_center()[int(lying)])
            yield {"label": label, "value": _number(value), "group": _name(group, number)}


def _boxes(axes: Any) -> Iterator[Chart]:
    """matplotlib keeps no record of a box plot, so each is found by its shape: a box, a median and two whiskers."""
    lines = [(line.get_xydata(), line.get_linestyle() == "None") for line in axes.lines]
    outlines = [*(patch.get_path().vertices for patch in axes.patches), *(points for points, _ in lines)]
    for outline in (each for each in outlines if len(each) in (5, 6) and (each[0] == each[4]).all()):
        for across, along, axis in ((0, 1, axes.xaxis), (1, 0, axes.yaxis)):
            left, right = outline[:4, across].min(), outline[:4, across].max()
            middle = (left + right) / 2
            upright = [(p[:, along], dots) for p, dots in lines if (abs(p[:, across] - middle) < 1e-9).all()]
            whiskers = [values for values, dots in upright if len(values) == 2 and not dots]
            medians = [p[0, along] for p, _ in lines if p[:, across].tolist() == [left, right]]
            if len(whiskers) == 2 and medians:
                (first, least), (third, most) = whiskers
                figures = {"min": least, "first_quartile": first, "median": medians[0]}
                figures |= {"third_quartile": third, "max": most}
                outliers = [float(value) for values, dots in upright if dots for value in values]
                numbers = {name: _number(value) for name, value in figures.items()}
                yield {"label": _tick(axis, middle), **numbers, "outliers": outliers}
                break
