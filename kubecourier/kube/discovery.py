"""Finds out how the API server serves a resource. No plural or version is guessed."""

import asyncio
import difflib
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from kubecourier.kube.api import Api, ApiError
from kubecourier.schemas.conditions import InvalidSpec, Reason, TriggerError
from kubecourier.schemas.triggers import Scope

T = TypeVar("T")

# Long enough for triggers that start together to share an answer, and no longer.
CACHE_LIFE = 2.0


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    kind: str
    namespaced: bool

    def path(self, namespace: str) -> str:
        within = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{_root(self.api_version)}{within}/{self.plural}"


class _Version(Struct, rename="camel"):
    group_version: str


class _Group(Struct, rename="camel"):
    preferred_version: _Version
    versions: list[_Version]


class _Served(Struct):
    name: str
    kind: str
    namespaced: bool = False
    verbs: list[str] | None = None


class _Resources(Struct):
    resources: list[_Served] = []


class Discovery:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._cache: dict[str, dict[str, Any] | ApiError] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def resolve(self, scope: Scope) -> Resource:
        seen: dict[str, str] = {}
        for api_version in await self._versions(scope):
            listed = await self._get(_root(api_version), _Resources) or _Resources()
            for served in listed.resources:
                if served.name == scope.resource:
                    if not {"list", "watch"} <= set(served.verbs or ()):
                        raise InvalidSpec(f"{scope.qualified} cannot be listed and watched")
                    return Resource(api_version, served.name, served.kind, served.namespaced)
                if "/" not in served.name:
                    seen[served.name] = seen[served.kind.lower()] = served.name
        close = difflib.get_close_matches(scope.resource, seen, 1)
        version = f" at version {scope.version}" if scope.version else ""
        cure = f"did you mean {seen[close[0]]}?" if close else "check the group and the plural."
        raise TriggerError(
            Reason.UNKNOWN_RESOURCE,
            f"the API server has no {scope.qualified}{version}: {cure} "
            "If its CRD is installed later, the trigger starts by itself",
        )

    async def _versions(self, scope: Scope) -> list[str]:
        if not scope.group:
            return [scope.version or "v1"]
        if scope.version:
            return [f"{scope.group}/{scope.version}"]
        group = await self._get(f"/apis/{scope.group}", _Group)
        # A group's preferred version need not serve all of its resources.
        versions = [group.preferred_version, *group.versions] if group else []
        return list(dict.fromkeys(version.group_version for version in versions))

    async def _get(self, path: str, type: type[T]) -> T | None:
        async with self._locks.setdefault(path, asyncio.Lock()):
            if (answer := self._cache.get(path)) is None:
                try:
                    answer = await self._api.json("GET", path)
                except ApiError as error:
                    answer = error
                self._cache[path] = answer
                asyncio.get_running_loop().call_later(CACHE_LIFE, self._cache.pop, path)
        if not isinstance(answer, ApiError):
            try:
                return msgspec.convert(answer, type)
            except msgspec.ValidationError as error:  # an aggregated API server's own answer
                raise ApiError(502, f"its description of {path} is wrong: {error}") from None
        if answer.status == 404:
            return None
        raise ApiError(answer.status, answer.detail, answer.retry_after)


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
