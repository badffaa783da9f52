"""Charts, as SVG that takes its colours from the page, and so follows light and dark."""

import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from markupsafe import Markup

SERIES = 6
_SHAPES = {"circle": "●", "square": "■", "triangle-up": "▲", "diamond": "◆", "cross": "✚", "triangle-down": "▼"}
_TEXT = {"labelColor": "var(--muted)", "titleColor": "var(--muted)", "labelFontSize": 11, "titleFontWeight": 400}
_CONFIG = {
    "background": None,
    "font": "system-ui, sans-serif",
    "view": {"stroke": None},
    "axis": _TEXT | {"domain": False, "ticks": False, "gridColor": "var(--line)", "labelPadding": 6, "tickCount": 4},
    "range": {"category": [f"var(--series-{n})" for n in range(SERIES)]},
    "aria": False,
}


class Point(NamedTuple):
    series: str
    x: float
    y: float
    low: float | None = None
    high: float | None = None


class Chart(NamedTuple):
    title: str
    svg: Markup
    legend: list[tuple[str, str]]
    """The sign and name of each series, where there are several."""


def over_time(title: str, points: list[Point], format: str, names: list[str]) -> Chart:
    """Runs stand evenly apart, since they come in bursts. Only the first few series are drawn."""
    times = sorted({point.x for point in points})
    day = "%H:%M" if times[-1] - times[0] < 20 * 3600 else "%b %d"
    labels = json.dumps([datetime.fromtimestamp(time, UTC).astimezone().strftime(day) for time in times])
    axis = {"title": None, "labelExpr": f"{labels}[datum.value]", "labelAngle": 0, "labelOverlap": True, "grid": False}
    x = {
        "field": "x",
        "type": "ordinal",
        "axis": axis | {"labelSeparation": 16},
        "scale": {"paddingInner": 0.7, "paddingOuter": 0.1},
    }
    placed = [point._replace(x=times.index(point.x)) for point in points]
    return _chart(title, placed, names, x, format, [{"mark": {"type": "line", "strokeWidth": 1.5}}])


def scatter(title: str, points: list[Point], x_title: str, x_format: str, y_format: str, names: list[str]) -> Chart:
    x = {
        "field": "x",
        "type": "quantitative",
        "axis": {"title": x_title, "format": x_format, "tickCount": 3, "labelOverlap": True},
        "scale": {"padding": 12},
    }
    return _chart(title, points, names, x, y_format, [])


def _chart(
    title: str, points: list[Point], names: list[str], x: dict[str, Any], format: str, under: list[dict[str, Any]]
) -> Chart:
    """`names` are all the series, so that each looks the same in every chart of a page."""
    title += f" (the first {SERIES} of {len(names)})" * (len(names) > SERIES)
    numbers = {name: at for at, name in enumerate(names[:SERIES])}
    values = [point._asdict() | {"series": numbers[point.series]} for point in points if point.series in numbers]
    series = {"field": "series", "type": "nominal", "legend": None, "scale": {"domain": list(range(SERIES))}}
    apart = {"xOffset": {"field": "series", "type": "nominal"}} if x["type"] == "ordinal" else {}
    y = {"field": "y", "type": "quantitative", "axis": {"title": None, "format": format}}
    interval = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    spec = {
        "width": 320,
        "height": 140,
        "config": _CONFIG,
        "data": {"values": values},
        "encoding": {"x": x, "y": y, "color": series, **apart},
        "layer": [
            *under,
            {"mark": {"type": "rule", "strokeWidth": 3, "opacity": 0.3}, "encoding": interval},
            {
                "mark": {"type": "point", "filled": True, "size": 60, "opacity": 1},
                "encoding": {"shape": series | {"scale": {"domain": list(range(SERIES)), "range": list(_SHAPES)}}},
            },
        ],
    }
    return Chart(
        title, _svg(json.dumps(spec)), list(zip(_SHAPES.values(), names, strict=False)) if len(names) > 1 else []
    )


@lru_cache(256)
def _svg(spec: str) -> Markup:
    import vl_convert

    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
