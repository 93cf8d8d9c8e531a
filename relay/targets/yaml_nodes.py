"""Reads the endpoints file as YAML nodes.

Any part of the file can be a secret, even a misplaced key, so an error gives a line's number and
never its text. Nodes know their lines, and keep `no` and `007` as the text that was written.
"""

import json
from collections.abc import Collection

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

MAX_FILE_BYTES = 2**20  # all that a Secret can hold


class Fault(Exception):
    def __init__(self, where: Node | int, message: str) -> None:
        line = where if isinstance(where, int) else where.start_mark.line + 1
        super().__init__(f"line {line}: {message}")


def compose(content: bytes) -> Node:
    if len(content) > MAX_FILE_BYTES:
        raise Fault(1, "the file is over 1 MiB; check --endpoints")
    # YAML tells its encodings apart as JSON does. A byte of some other encoding is harmless in a
    # comment, and `text_of` refuses it anywhere else.
    text = content.decode(json.detect_encoding(content), errors="replace")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        start = f" (in what begins on line {marks[-1]})" if len(set(marks)) > 1 else ""
        raise Fault(
            marks[0],
            f'this is not valid YAML{start}; indent with spaces, close quotes, and write * as "*"',
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Fault(line, "remove the control character") from None
    except (RecursionError, ValueError, OverflowError):
        raise Fault(1, "this is not valid YAML; check its nesting and escapes") from None
    if not documents:  # as it is for a moment while an editor saves it
        raise Fault(1, "the file is empty; for no endpoints, write 'endpoints: {}'")
    if len(documents) > 1:
        raise Fault(documents[1], "a second document begins; put all endpoints in the first")
    root: Node = documents[0]
    return root


def fields_of(node: Node, what: str, known: Collection[str]) -> dict[str, Node]:
    entries = entries_of(node, what)
    for name, (key, _) in entries.items():
        if name not in known:
            raise Fault(key, f"unknown key; {what} takes {', '.join(known)}")
    return {name: value for name, (_, value) in entries.items()}


def entries_of(node: Node, what: str) -> dict[str, tuple[Node, Node]]:
    """Return each key's text with the nodes of the key and its value."""
    if _is_null(node):
        return {}
    if not isinstance(node, MappingNode):
        raise Fault(node, f"write {what} as lines of 'key: value'")
    entries = {}
    for key, value in node.value:
        name = text_of(key, "a key")
        if name == "<<":
            raise Fault(key, "merge keys are not supported; use an alias for each value")
        if name in entries:
            raise Fault(key, "this key is given twice; remove one")
        entries[name] = key, value
    return entries


def text_of(node: Node, what: str) -> str:
    if not isinstance(node, ScalarNode) or _is_null(node):
        raise Fault(node, f"{what} must be text; fill it in, or put it in quotes")
    if "\N{REPLACEMENT CHARACTER}" in node.value:
        raise Fault(node, f"{what} is not UTF-8; save the file as UTF-8")
    return str(node.value).strip()


def _is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def items_of(node: Node) -> list[Node]:
    """Return the items of a list. A single value counts as a list of one."""
    return list(node.value) if isinstance(node, SequenceNode) else [node]
