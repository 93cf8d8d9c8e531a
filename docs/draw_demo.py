"""Runs the demo and saves its last screen as demo.svg: `make picture`."""

import asyncio
import io
import re
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme

from kubecourier.demo.board import WIDTH, Board
from kubecourier.demo.show import Show

# Black, red, green, yellow, blue, magenta, cyan and white.
COLOURS = ["484f58", "ff7b72", "3fb950", "d29922", "58a6ff", "bc8cff", "39c5cf", "e6edf3"]
FONTS = "Menlo, 'DejaVu Sans Mono', Consolas, monospace"


def rgb(text):
    return tuple(bytes.fromhex(text))


def main():
    board = Board(Console())
    if status := asyncio.run(Show(board).run()):
        sys.exit(status)

    paper = Console(record=True, width=WIDTH, file=io.StringIO(), force_terminal=True)
    paper.print(board, "", board.verdict(), sep="\n")
    theme = TerminalTheme(rgb("0d1117"), rgb(COLOURS[-1]), [rgb(text) for text in COLOURS])
    svg = paper.export_svg(title="kubecourier demo", theme=theme, unique_id="demo")
    # The picture must fetch nothing, and Rich's names a font on the web.
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", FONTS)
    lines = [line.rstrip() + "\n" for line in svg.splitlines() if line.strip()]
    Path(__file__).with_name("demo.svg").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
