"""Paths into an object: dotted (`spec.replicas`), or a JSON Pointer if they start with `/`.

`get` and `remove` work on JSON text and decode only the levels that a path goes through. That is
faster than decoding the object, and leaves every number and string exactly as it was written.
"""

import re
from collections.abc import Iterable
from typing import TypeAlias

import msgspec
from msgspec import Raw

Path: TypeAlias = tuple[str, ...]

MAX_DEPTH = 32

_PLAIN_KEY = re.compile(r"[^.\[\]*\s]+")
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_decode_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None).decode


def parse(text: str) -> Path:
    """Return a path's keys, or raise a ValueError that says how to write the path."""
    if text.startswith("/"):
        if re.search("~(?![01])", text):
            raise ValueError("in a JSON Pointer, write '~' as ~0 and '/' as ~1")
        path = tuple(key.replace("~1", "/").replace("~0", "~") for key in text[1:].split("/"))
    else:
        path = tuple(text.split("."))
        if not _can_be_dotted(path):
            raise ValueError(
                "write a path like spec.containers.0.image, without wildcards, or for a key with "
                "dots a JSON Pointer like /metadata/labels/app.kubernetes.io~1name"
            )
    if len(path) > MAX_DEPTH:
        raise ValueError(f"use a path of at most {MAX_DEPTH} keys")
    return path


def text(path: Path) -> str:
    """Return a path as `parse` reads it: dotted where that is possible."""
    return ".".join(path) if _can_be_dotted(path) else pointer(path)


def pointer(path: Path) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)


def get(document: bytes, path: Path) -> bytes | None:
    """Return the JSON at `path`, or None if there is nothing."""
    value = Raw(document)
    for key in path:
        level = _decode_level(value)
        if isinstance(level, dict) and key in level:
            value = level[key]
        elif isinstance(level, list) and _is_index(key, level):
            value = level[int(key)]
        else:
            return None
    return bytes(value)


def remove(document: bytes, paths: Iterable[Path]) -> bytes:
    """Return the JSON without the fields at `paths`: `document` itself if it has none of them.

    A list keeps all its items, so that removing twice is the same as removing once.
    """
    below: dict[str, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    if not below:
        return document
    level, changed = _decode_level(document), False
    for key, rests in below.items():
        slot: str | int
        if isinstance(level, dict) and key in level:
            if () in rests:
                del level[key]
                changed = True
                continue
            slot = key
        elif isinstance(level, list) and _is_index(key, level):
            slot = int(key)
        else:
            continue
        before = bytes(level[slot])
        after = remove(before, [rest for rest in rests if rest])
        if after is not before:
            level[slot] = Raw(after)
            changed = True
    return msgspec.json.encode(level) if changed else document


def _can_be_dotted(path: Path) -> bool:
    # A slash in a dotted path nearly always means that a label key such as app.kubernetes.io/name
    # was split at its dots by mistake.
    return path[:1] != ("$",) and all(_PLAIN_KEY.fullmatch(key) and "/" not in key for key in path)


def _is_index(key: str, items: list[Raw]) -> bool:
    return _INDEX.fullmatch(key) is not None and int(key) < len(items)
