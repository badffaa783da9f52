"""Renders charts as SVG, with Vega-Lite. Colours are CSS variables, so charts follow the page's light or dark theme."""

import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup

MAX_SERIES = 6
"""A chart draws only this many series. app.css defines a colour for each."""

# These are d3-format specifiers for an axis's labels.
PERCENT_FORMAT = ".0%"
DOLLAR_FORMAT = "$.3~g"
NUMBER_FORMAT = ".3~g"
TOKEN_FORMAT = "~s"

# Each series has its own Vega-Lite point shape, and a matching character for the HTML legend.
_SHAPES = {"circle": "●", "square": "■", "triangle-up": "▲", "diamond": "◆", "cross": "✚", "triangle-down": "▼"}
_SAME_DAY_SECONDS = 20 * 3600

_VEGA_CONFIG = {
    "background": None,
    "font": "system-ui, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelColor": "var(--muted)",
        "titleColor": "var(--muted)",
        "labelFontSize": 11,
        "titleFontWeight": 400,
        "domain": False,
        "ticks": False,
        "gridColor": "var(--line)",
        "labelPadding": 6,
        "tickCount": 4,
    },
    "range": {"category": [f"var(--series-{number})" for number in range(MAX_SERIES)]},
    "aria": False,
}


class Point(NamedTuple):
    """A point in a chart. `low` and `high` are the ends of the confidence interval of `y`."""

    series: str
    x: float
    y: float
    low: float | None = None
    high: float | None = None


class Chart(NamedTuple):
    """A rendered chart."""

    title: str
    svg: Markup
    legend: list[tuple[str, str]]
    """The symbol and name of each series. It is empty if there is only one."""


def draw_line_chart(title: str, points: list[Point], y_format: str, series_names: list[str]) -> Chart:
    """Draw points whose `x` is a run's start time. Runs are spaced evenly, because they tend to come in bursts."""
    times = sorted({point.x for point in points})
    time_format = "%H:%M" if times[-1] - times[0] < _SAME_DAY_SECONDS else "%b %d"
    labels = [datetime.fromtimestamp(time, UTC).astimezone().strftime(time_format) for time in times]
    x_encoding = {
        "field": "x",
        "type": "ordinal",
        "axis": {
            "title": None,
            "labelExpr": f"{json.dumps(labels)}[datum.value]",
            "labelAngle": 0,
            "labelOverlap": True,
            "labelSeparation": 16,
            "grid": False,
        },
        "scale": {"paddingInner": 0.7, "paddingOuter": 0.1},
    }
    evenly_spaced = [point._replace(x=times.index(point.x)) for point in points]
    return _draw_chart(title, evenly_spaced, series_names, x_encoding, y_format, with_lines=True)


def draw_scatter_plot(
    title: str, points: list[Point], x_title: str, x_format: str, y_format: str, series_names: list[str]
) -> Chart:
    x_encoding = {
        "field": "x",
        "type": "quantitative",
        "axis": {"title": x_title, "format": x_format, "tickCount": 3, "labelOverlap": True},
        "scale": {"padding": 12},
    }
    return _draw_chart(title, points, series_names, x_encoding, y_format, with_lines=False)


def draw_step_chart(title: str, points: list[Point], y_format: str, series_names: list[str]) -> Chart:
    """Draw lines through points whose `x` is the number of a step."""
    last_step = int(max(point.x for point in points))
    ticks = list(range(1, last_step + 1, 1 + last_step // 8))
    x_encoding = {
        "field": "x",
        "type": "quantitative",
        "axis": {"title": "step", "format": "d", "values": ticks, "grid": False},
        "scale": {"zero": False, "nice": False, "padding": 12},
    }
    return _draw_chart(title, points, series_names, x_encoding, y_format, with_lines=True)


def _draw_chart(
    title: str,
    points: list[Point],
    series_names: list[str],
    x_encoding: dict[str, Any],
    y_format: str,
    *,
    with_lines: bool,
) -> Chart:
    """Draw a chart. `series_names` lists every series on the page, so that each has the same look in every chart."""
    if len(series_names) > MAX_SERIES:
        title += f" (the first {MAX_SERIES} of {len(series_names)})"
    series_numbers = {name: number for number, name in enumerate(series_names[:MAX_SERIES])}
    values = [
        point._asdict() | {"series": series_numbers[point.series]} for point in points if point.series in series_numbers
    ]
    spec = _build_spec(values, x_encoding, y_format, with_lines)

    legend = []
    if len(series_names) > 1:
        legend = list(zip(_SHAPES.values(), series_names, strict=False))
    return Chart(title, _render_svg(json.dumps(spec)), legend)


def _build_spec(
    values: list[dict[str, Any]], x_encoding: dict[str, Any], y_format: str, with_lines: bool
) -> dict[str, Any]:
    """Return the Vega-Lite specification for points with confidence intervals."""
    all_series = list(range(MAX_SERIES))
    color_encoding = {"field": "series", "type": "nominal", "legend": None, "scale": {"domain": all_series}}
    shape_encoding = color_encoding | {"scale": {"domain": all_series, "range": list(_SHAPES)}}
    y_encoding = {"field": "y", "type": "quantitative", "axis": {"title": None, "format": y_format}}
    encoding = {"x": x_encoding, "y": y_encoding, "color": color_encoding}

    interval_layer = {
        "mark": {"type": "rule", "strokeWidth": 3, "opacity": 0.3},
        "encoding": {"y": y_encoding | {"field": "low"}, "y2": {"field": "high"}},
    }
    point_layer = {
        "mark": {"type": "point", "filled": True, "size": 60, "opacity": 1},
        "encoding": {"shape": shape_encoding},
    }
    layers: list[dict[str, Any]] = [interval_layer, point_layer]
    if with_lines:
        layers.insert(0, {"mark": {"type": "line", "strokeWidth": 1.5}})
    if x_encoding["type"] == "ordinal":
        # The series of one run are drawn side by side, so that their intervals do not overlap.
        encoding["xOffset"] = {"field": "series", "type": "nominal"}

    return {
        "width": 320,
        "height": 140,
        "config": _VEGA_CONFIG,
        "data": {"values": values},
        "encoding": encoding,
        "layer": layers,
    }


@lru_cache(256)
def _render_svg(spec_json: str) -> Markup:
    import vl_convert

    return Markup(vl_convert.vegalite_to_svg(spec_json, allowed_base_urls=[]))
