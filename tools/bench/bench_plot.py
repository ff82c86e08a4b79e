"""Draws the cost of a pass against its rows as SVG, one panel for each model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

COLOURS = ["#d1342f", "#2b6cb0", "#2f855a", "#975a16", "#6b46c1"]
WIDTH, HEIGHT = 340, 300
LEFT, RIGHT, TOP, BOTTOM = 52, 14, 30, 42


@dataclass
class Limits:
    memory_ms: float
    row_ms: float


Curves = dict[str, dict[int, float]]  # milliseconds by engine, then by rows


def text(x: float, y: float, words: object, anchor: str = "middle", colour: str = "#333") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(str(words))}</text>'


def line(points: list[tuple[float, float]], colour: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def panel(title: str, curves: Curves, limits: Limits) -> Iterator[str]:
    sizes = sorted(next(iter(curves.values())))
    most = sizes[-1]
    highest = max(limits.memory_ms, *(max(curve.values()) for curve in curves.values()))
    unit = 10 ** math.floor(math.log10(highest / 4))
    tick = next(unit * step for step in (1, 2, 5, 10) if unit * step * 7 >= highest)
    ticks = math.ceil(highest / tick)

    def at(rows: float, ms: float) -> tuple[float, float]:
        x = LEFT + rows / most * (WIDTH - LEFT - RIGHT)
        return x, HEIGHT - BOTTOM - ms / (tick * ticks) * (HEIGHT - TOP - BOTTOM)

    yield text(WIDTH / 2, 18, title)
    yield text(WIDTH / 2, HEIGHT - 8, "rows in a pass")
    yield text(LEFT - 6, TOP - 12, "ms", "end")
    for ms in (tick * i for i in range(ticks + 1)):
        yield line([at(0, ms), at(most, ms)], "#e5e5e5")
        yield text(LEFT - 6, at(0, ms)[1] + 4, f"{ms:g}", "end")
    for rows in sizes:
        yield text(at(rows, 0)[0], HEIGHT - BOTTOM + 16, rows)

    dashed, dotted = 'stroke-dasharray="6 4"', 'stroke-dasharray="2 3"'
    yield line([at(0, limits.memory_ms), at(most, limits.memory_ms)], "#666", dashed)
    yield line([at(0, 0), at(most, most * limits.row_ms)], "#666", dotted)
    legend = [("memory limit", "#666", dashed), ("arithmetic limit", "#666", dotted)]
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        points = [at(rows, curve[rows]) for rows in sizes]
        yield line(points, colour, 'stroke-width="2"')
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points)
        legend.insert(len(legend) - 2, (name, colour, 'stroke-width="2"'))
    for index, (name, colour, style) in enumerate(legend):
        y = TOP + 12 + 15 * index
        yield line([(LEFT + 8, y - 4), (LEFT + 28, y - 4)], colour, style)
        yield text(LEFT + 34, y, name, "start", colour)


def side_by_side(panels: list[Iterator[str]]) -> str:
    size = f'width="{WIDTH * len(panels)}" height="{HEIGHT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    ]
    parts.append(f'<rect {size} fill="white"/>')
    for index, shapes in enumerate(panels):
        parts += [f'<g transform="translate({WIDTH * index})">', *shapes, "</g>"]
    return "\n".join([*parts, "</svg>", ""])


def plot(panels: dict[str, tuple[Curves, Limits]]) -> str:
    return side_by_side([panel(title, *content) for title, content in panels.items()])
