"""Reads the code blocks of a page of the manual."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    file_name: str  # if the sentence before the block ends in one
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in BLOCK.findall((ROOT / page).read_text())]


def shows(output, expected):
    """Whether the output has these lines, one after another.

    `...` stands for any text within a line. Alone on a line, it stands for any number of lines.
    """
    pattern = ""
    for line in expected.splitlines():
        if line.strip() == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r" *\n"
    return re.search(f"^{pattern}", output, re.MULTILINE) is not None
