"""Parses YAML, JSON or JSON lines. An error never quotes the file, which may hold a secret."""

import json
from typing import Any, BinaryIO

import yaml

from kubecourier.operations.errors import OperationError

# The parser's messages can quote the file, so each is recognized by a part of it, and reworded.
_CAUSES = {
    r"'\t'": "it has a tab; use spaces instead",
    "cannot start any token": "a value starts with a reserved character; put it in quotes",
    "mapping values are not": "a colon is out of place; check the indentation, or quote the value",
    "could not find expected ':'": "a key has no colon; write it as 'key: value'",
    "expected <block end>": "a line does not fit its block; check the indentation and the quotes",
    "expected ',' or": "a comma or a closing bracket is missing; add it",
    "found unexpected": "a quote is not closed; close it",
    "escape": "a backslash starts no valid escape; double it",
    "undefined alias": "a value that starts with * names no anchor; put it in quotes",
    "constructor for the tag": "a value is read as an unknown tag; put it in quotes",
    "unhashable key": "a key is a mapping or a list; put text such as {{ name }} in quotes",
}
_UNKNOWN_CAUSE = "the syntax is wrong; check the indentation, the quotes and the brackets"


class _RepeatedKey(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise _RepeatedKey(key.start_mark.line + 1)
                seen.add(key.value)
        return node


def parse(file: BinaryIO) -> list[Any]:
    data = file.read()
    try:
        try:
            lines = enumerate(data.splitlines(), 1)
            return [_json_line(line, number) for number, line in lines if line.strip()]
        except ValueError:
            return list(yaml.load_all(data, _Loader))
    except _RepeatedKey as error:
        raise OperationError(
            f"{file.name} repeats a key at line {error.line}: "
            "remove one of the two, or put a line with --- between two objects"
        ) from None
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        where = f" at line {marks[0]}"
        if marks[-1] != marks[0]:
            where += f" (in what begins at line {marks[-1]})"
        problem = error.problem or ""
        cause = next((text for part, text in _CAUSES.items() if part in problem), _UNKNOWN_CAUSE)
    except yaml.reader.ReaderError:
        where, cause = "", "it has a control character or is not UTF-8; save it as plain UTF-8 text"
    except ValueError:
        where, cause = "", "a date or a number is invalid; correct it, or put it in quotes"
    raise OperationError(f"{file.name} is neither YAML nor JSON{where}: {cause}")


def _json_line(line: bytes, number: int) -> Any:
    def to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            raise _RepeatedKey(number)
        return fields

    return json.loads(line, object_pairs_hook=to_dict)
