"""The URLs that an operator has named, and which namespaces may use each.

Any part of the file can be a secret, even a misplaced key, so an error gives a line's number and
never its text. That is also why the file is read as YAML nodes: they know their lines, and keep
`no` and `007` as the text that was written.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import yaml
from standardwebhooks.webhooks import Webhook
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yarl import URL

from kubecourier.relay.targets import http
from kubecourier.schemas.triggers import is_dns_label

MAX_FILE_BYTES = 2**20  # all that a Secret can hold

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_RELAYS_OWN_HEADER = re.compile(
    r"(?i)content-(length|type)|transfer-encoding|connection"
    r"|(x-courier|x-kubernetes|ce)-.*|webhook-(id|timestamp|signature)"
)


class EndpointsError(Exception):
    """The file cannot be used. The message holds none of its content."""


@dataclass(frozen=True)
class Endpoint:
    name: str
    namespaces: frozenset[str]
    url: URL = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    signer: Webhook | None = field(repr=False)

    @cached_property
    def route(self) -> http.Route:
        return http.route(self.url, self.headers)

    def signature(self, delivery_id: str, body: bytes) -> dict[str, str]:
        """Return the headers that sign one attempt: they are good for only a few minutes."""
        if self.signer is None:
            return {}
        now = datetime.now(UTC)
        return {
            "webhook-id": delivery_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self.signer.sign(delivery_id, now, body),
        }


class Endpoints:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._endpoints: dict[str, Endpoint] = {}
        self._content: bytes | None = None
        self._fault = ""  # what is wrong with `_content`

    def get(self, name: str, namespace: str) -> Endpoint | None:
        """Return the endpoint, if it exists and `namespace` may use it."""
        endpoint = self._endpoints.get(name)
        return endpoint if endpoint and endpoint.namespaces & {namespace, "*"} else None

    def grants(self) -> dict[str, tuple[str, ...]]:
        """Return the namespaces that may use each endpoint."""
        return {name: tuple(sorted(each.namespaces)) for name, each in self._endpoints.items()}

    def refresh(self) -> bool:
        """Return whether a changed file was loaded. A broken one raises, and changes nothing."""
        if self._path is None:
            return False
        # Comparing content sees every way to replace a file, whatever it does to times and links.
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise EndpointsError(
                f"cannot read {self._path}: {error.strerror}; check --endpoints"
            ) from None
        changed = content != self._content
        if changed:
            self._content = content
            try:
                self._endpoints, self._fault = _parse(content), ""
            except _Fault as fault:
                self._fault = f"{self._path}, {fault}"
        if self._fault:
            raise EndpointsError(self._fault)
        return changed


class _Fault(Exception):
    def __init__(self, where: Node | int, message: str) -> None:
        line = where if isinstance(where, int) else where.start_mark.line + 1
        super().__init__(f"line {line}: {message}")


def _parse(content: bytes) -> dict[str, Endpoint]:
    root = _compose(content)
    sections = _fields(root, "the file", ["endpoints"])
    if "endpoints" not in sections:
        raise _Fault(root, "begin the file with 'endpoints:'")
    endpoints = {}
    for name, (key, node) in _entries(sections["endpoints"], "endpoints").items():
        if not is_dns_label(name):
            raise _Fault(key, "name an endpoint with at most 63 lower-case letters, digits and '-'")
        endpoints[name] = _endpoint(name, key, node)
    return endpoints


def _compose(content: bytes) -> Node:
    if len(content) > MAX_FILE_BYTES:
        raise _Fault(1, "the file is over 1 MiB; check --endpoints")
    # YAML tells its encodings apart as JSON does. Every value must be ASCII, so a byte of some
    # other encoding is harmless in a comment and refused anywhere else.
    text = content.decode(json.detect_encoding(content), errors="replace")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        start = f" (in what begins on line {marks[-1]})" if len(set(marks)) > 1 else ""
        raise _Fault(
            marks[0],
            f'this is not valid YAML{start}; indent with spaces, close quotes, and write * as "*"',
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _Fault(line, "remove the control character") from None
    except (RecursionError, ValueError, OverflowError):
        raise _Fault(1, "this is not valid YAML; check its nesting and escapes") from None
    if not documents:  # as it is for a moment while an editor saves it
        raise _Fault(1, "the file is empty; for no endpoints, write 'endpoints: {}'")
    if len(documents) > 1:
        raise _Fault(documents[1], "a second document begins; put all endpoints in the first")
    root: Node = documents[0]
    return root


def _endpoint(name: str, key: Node, node: Node) -> Endpoint:
    fields = _fields(node, "an endpoint", ["url", "namespaces", "headers", "signingSecret"])
    if "url" not in fields:
        raise _Fault(key, "this endpoint needs a url")
    if "namespaces" not in fields:
        raise _Fault(key, 'this endpoint needs namespaces: list who may use it, or "*" for all')
    url = _url(fields["url"])
    headers = _headers(fields["headers"]) if "headers" in fields else {}
    if "@" in url.raw_authority and "authorization" in map(str.lower, headers):
        raise _Fault(fields["url"], "use a user in the url or an Authorization header, not both")
    signer = _signer(fields["signingSecret"]) if "signingSecret" in fields else None
    return Endpoint(name, _namespaces(fields["namespaces"]), url, headers, signer)


def _url(node: Node) -> URL:
    text = _text(node, "url")
    if not re.fullmatch(r"[!-~]*", text):
        raise _Fault(node, "percent-encode the url's spaces and characters outside ASCII")
    scheme, separator, rest = text.partition("://")
    try:
        # As it is: a token in the path or query may not survive being normalised.
        url = URL(scheme.lower() + separator + rest, encoded=True)
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except ValueError:
        pass
    raise _Fault(node, "write the url as https://host[:port]/path, or with http://")


def _namespaces(node: Node) -> frozenset[str]:
    namespaces = set()
    for item in node.value if isinstance(node, SequenceNode) else [node]:
        name = _text(item, "a namespace")
        if name != "*" and not is_dns_label(name):
            raise _Fault(item, 'list namespaces by name, like [shop, billing], or "*" for all')
        namespaces.add(name)
    return frozenset(namespaces)


def _headers(node: Node) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, (key, value) in _entries(node, "headers").items():
        if not _HEADER_NAME.fullmatch(name):
            raise _Fault(key, "write a header as 'Name: value', with no space in its name")
        if _RELAYS_OWN_HEADER.fullmatch(name):
            raise _Fault(key, "the relay sets this header itself; remove it")
        if name.lower() in map(str.lower, headers):
            raise _Fault(key, "this header is given twice; remove one")
        headers[name] = _text(value, "a header's value")
        if not re.fullmatch(r"[\t -~]*", headers[name]):
            raise _Fault(value, "write a header's value as one line of ASCII")
    return headers


def _signer(node: Node) -> Webhook:
    secret = _text(node, "signingSecret")
    # The library would skip other characters, and sign with a key that the receiver lacks.
    match = re.fullmatch(r"(?:whsec_)?([A-Za-z0-9+/]+)={0,2}", secret)
    if not match or len(match[1]) % 4 == 1:
        raise _Fault(node, "write signingSecret as whsec_ followed by base64")
    return Webhook(match[1])


def _fields(node: Node, what: str, known: Collection[str]) -> dict[str, Node]:
    entries = _entries(node, what)
    for name, (key, _) in entries.items():
        if name not in known:
            raise _Fault(key, f"unknown key; {what} takes {', '.join(known)}")
    return {name: value for name, (_, value) in entries.items()}


def _entries(node: Node, what: str) -> dict[str, tuple[Node, Node]]:
    """Return each key's text with the nodes of the key and its value."""
    if _is_null(node):
        return {}
    if not isinstance(node, MappingNode):
        raise _Fault(node, f"write {what} as lines of 'key: value'")
    entries = {}
    for key, value in node.value:
        name = _text(key, "a key")
        if name == "<<":
            raise _Fault(key, "merge keys are not supported; use an alias for each value")
        if name in entries:
            raise _Fault(key, "this key is given twice; remove one")
        entries[name] = key, value
    return entries


def _text(node: Node, what: str) -> str:
    if not isinstance(node, ScalarNode) or _is_null(node):
        raise _Fault(node, f"{what} must be text; fill it in, or put it in quotes")
    return str(node.value).strip()


def _is_null(node: Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")
