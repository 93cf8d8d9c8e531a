"""Finds a resource by any name that kubectl takes: `deploy`, `Deployment`, `deployments.apps`."""

import difflib
from typing import NamedTuple

import msgspec
from msgspec import Struct

from kubecourier.kube.api import Api
from kubecourier.operations.errors import OperationError

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Served(NamedTuple):
    group: str
    version: str
    plural: str
    kind: str = ""  # empty if the cluster does not serve it yet
    short_names: tuple[str, ...] = ()


# What can be known without a cluster to ask.
FISSION_TYPES = [
    Served("", "v1", "pods", "Pod", ("po",)),
    Served("", "v1", "services", "Service", ("svc",)),
    Served("", "v1", "replicationcontrollers", "ReplicationController", ("rc",)),
    Served("batch", "v1", "jobs", "Job"),
]


class _Kind(Struct):
    kind: str = ""


class _Resource(Struct, rename="camel"):
    resource: str
    response_kind: _Kind | None = None
    singular_resource: str = ""
    short_names: list[str] = []
    verbs: list[str] | None = None


class _Version(Struct):
    version: str
    resources: list[_Resource] = []


class _Name(Struct):
    name: str = ""


class _Group(Struct):
    metadata: _Name
    versions: list[_Version] = []


class _Groups(Struct):
    items: list[_Group] = []


async def watchable(api: Api) -> list[Served]:
    """Return what the cluster serves, in its own order of preference."""
    groups = []
    for root in ("/api", "/apis"):
        groups += msgspec.json.decode(await api.get(root, accept=_AGGREGATED), type=_Groups).items
    return [
        Served(
            group.metadata.name,
            version.version,
            each.resource,
            each.response_kind.kind,
            (*each.short_names, each.singular_resource),
        )
        for group in groups
        for version in group.versions
        for each in version.resources
        if each.response_kind and {"list", "watch"} <= set(each.verbs or ())
    ]


def resolve(text: str, group: str | None, version: str, served: list[Served]) -> Served:
    """Return the resource, with a version only if one was asked for."""
    name, dot, rest = text.lower().partition(".")
    if dot:
        if group is not None:
            raise OperationError(f"--type {text} names a group already: leave out --group")
        first, _, after = rest.partition(".")
        has_version = any((each.version, each.group) == (first, after) for each in served)
        group, version = (after, version or first) if has_version else (rest, version)
    within = [s for s in served if group in (None, s.group) and version in ("", s.version)]
    matches = [each for each in within if name in (each.plural, each.kind.lower())]
    matches += [each for each in within if name and name in each.short_names]
    if matches:
        return matches[0]._replace(version=version)
    if group and all(each.group != group for each in served):
        return Served(group, version, name)  # its CRD may come later
    names = {known: s.plural for s in within for known in (s.plural, s.kind.lower())}
    close = difflib.get_close_matches(name, names, 1)
    raise OperationError(
        f"no resource {text!r}{f' of version {version}' if version else ''} can be watched: "
        + (f"did you mean {names[close[0]]}?" if close else "see `kubectl api-resources`.")
        + " Name one whose CRD comes later as PLURAL.GROUP"
    )
