"""Shows what an expression read."""

import difflib
import json
import re
from typing import Any

import msgspec

LONGEST_VALUE = 300

_STEP = r"""\.\??(\w+)\b(?!\s*\()|\[\??['"]([^'"]*)['"]\]"""
_PATH = re.compile(rf"(?<![\w.])(object|oldObject)\b((?:{_STEP})*)")


def fields_read(source: str, body: bytes, old: bytes | None) -> list[str]:
    """Return a line for each path from `object` or `oldObject` that the expression spells out."""
    roots = {"object": msgspec.json.decode(body), "oldObject": msgspec.json.decode(old or b"null")}
    lines = []
    for match in _PATH.finditer(source):
        steps = [dotted or quoted for dotted, quoted in re.findall(_STEP, match[2])]
        lines.append(_describe(match[1], roots[match[1]], steps))
    return list(dict.fromkeys(lines))


def _describe(path: str, value: Any, steps: list[str]) -> str:
    for step in steps:
        if not isinstance(value, dict):
            break
        if step not in value:
            keys = {key.lower(): key for key in value}
            close = difflib.get_close_matches(step.lower(), keys, 1)
            hint = f": did you mean {keys[close[0]]}?" if close else ""
            return f"{path}.{step} is not there{hint}"
        path, value = f"{path}.{step}", value[step]
    text = json.dumps(value, ensure_ascii=False)
    return f"{path} = {text[:LONGEST_VALUE]}{'...' if len(text) > LONGEST_VALUE else ''}"
