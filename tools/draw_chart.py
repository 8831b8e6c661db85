"""Rewrites docs/performance.svg from the tables of docs/performance.md.

Each row of a table with the column "PyTorch, plain" becomes a bar: our speed over plain PyTorch's.
"""

import math
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")

OURS, PLAIN, OTHER_MODES = "ours", "PyTorch, plain", ("hand-tuned", "torch.compile")
# In pixels.
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 280, 50, 56, 22


class Bar(NamedTuple):
    label: str
    ours: float
    # The speed of PyTorch's best other mode, where one was measured.
    tuned: float | None


def table_rows(page: str) -> Iterator[dict[str, str]]:
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, _, *rows = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        yield from (dict(zip(header, row, strict=True)) for row in rows)


def bars(page: str) -> Iterator[Bar]:
    for row in table_rows(page):
        if PLAIN in row:
            times = {
                mode: float(row[mode].split()[0].replace(",", ""))
                for mode in (OURS, PLAIN, *OTHER_MODES)
                if row.get(mode)
            }
            others = (times[PLAIN] / times[mode] for mode in OTHER_MODES if mode in times)
            yield Bar(row["step"], times[PLAIN] / times[OURS], max(others, default=None))


def draw(page: str) -> str:
    shown = list(bars(page))
    limit = math.ceil(max(max(bar.ours, bar.tuned or 0) for bar in shown))
    unit = (WIDTH - LEFT - RIGHT) / limit
    bottom = TOP + ROW * len(shown)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x: float, y: float, width: float, height: float, colour: str) -> str:
        size = f'width="{width:.0f}" height="{height:.0f}"'
        return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>'

    blue, grey = "#2f6fc4", "#b4b9c0"
    parts = [
        box(0, 0, WIDTH, bottom + 28, "white"),
        text(LEFT, 20, "Speed of a step, as a multiple of plain PyTorch's"),
        box(LEFT, 32, 12, 11, blue),
        text(LEFT + 18, 42, "oneflow, plain script"),
        box(LEFT + 170, 35, 12, 5, grey),
        text(LEFT + 188, 42, "PyTorch, hand-tuned or compiled"),
    ]
    for multiple in range(limit + 1):
        x = LEFT + multiple * unit
        parts.append(box(x, TOP - 4, 1, bottom - TOP + 4, "#555" if multiple == 1 else "#e4e4e4"))
        parts.append(text(x, bottom + 16, f"{multiple}x", "middle"))
    for number, bar in enumerate(shown):
        y = TOP + ROW * number
        parts.append(text(LEFT - 8, y + 11, bar.label, "end"))
        parts.append(box(LEFT, y, bar.ours * unit, 11, blue))
        parts.append(text(LEFT + bar.ours * unit + 5, y + 10, f"{bar.ours:.1f}x"))
        if bar.tuned:
            parts.append(box(LEFT, y + 12, bar.tuned * unit, 5, grey))
    frame = f'viewBox="0 0 {WIDTH} {bottom + 28}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text()))
