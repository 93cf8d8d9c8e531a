"""Results as Markdown, for the terminal and for the docs."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.results import BenchError, Result, Rows

BEGIN = "<!-- results: `python -m bench --publish` writes from here -->"
END = "<!-- results: to here -->"
_SECTION = re.compile(r"^### .*?^`(\w+)`: [^\n]*", re.MULTILINE | re.DOTALL)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 2):.3g}"


def markdown(results: Mapping[str, Result]) -> str:
    """For the terminal: the figures, and whether they meet the targets."""
    return "\n\n".join(
        f"{_section(name, result)}\n\n{_verdicts(result)}" for name, result in results.items()
    )


def publish(page: Path, results: Mapping[str, Result], order: Sequence[str]) -> None:
    """Replaces these scenarios' sections between the page's two marks, and keeps the others."""
    before, begin, rest = page.read_text().partition(BEGIN)
    published, end, after = rest.partition(END)
    if not (begin and end):
        raise BenchError(f"{page} has no place for results: add the lines {BEGIN} and {END}")
    sections = {found[1]: found[0] for found in _SECTION.finditer(published)}
    sections |= {name: _section(name, result) for name, result in results.items()}
    text = "\n\n".join(sections[name] for name in order if name in sections)
    page.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{after}")


def _section(name: str, result: Result) -> str:
    tables = [_figures(rows) for rows in _group(result.rows)]
    return "\n\n".join([f"### {result.title}", *tables, f"`{name}`: {result.conditions}"])


def _group(rows: Rows) -> list[Rows]:
    """A row that shares no column with the one before it begins a new table."""
    groups: list[Rows] = []
    columns_before: set[str] = set()
    for label, row in rows.items():
        if columns_before.isdisjoint(row):
            groups.append({})
        groups[-1][label] = row
        columns_before = set(row)
    return groups


def _figures(rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = [
        [label, *(_cell(row.get(column, [])) for column in columns)] for label, row in rows.items()
    ]
    return _table(["", *columns], cells)


def _verdicts(result: Result) -> str:
    rows = [
        [t.what, number(t.measured), f"{t.relation} {t.bound:g}", "met" if t.met else "**missed**"]
        for t in result.targets
    ]
    return _table(["", "measured", "target", "verdict"], rows)


def _cell(values: Sequence[float]) -> str:
    if not values:
        return ""
    median, least, most = map(number, (statistics.median(values), min(values), max(values)))
    return median if least == most else f"{median} ({least} to {most})"


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    first, *others = (max(3, *map(len, column)) for column in zip(head, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(
        "| " + " | ".join([label.ljust(first), *map(str.rjust, cells, others)]) + " |"
        for label, *cells in (head, rule, *rows)
    )
