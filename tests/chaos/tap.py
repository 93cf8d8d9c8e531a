"""Stands between the bridges and the API server, and notes where its history had gaps."""

import json
import time
from collections import defaultdict

from aiohttp import web
from yarl import URL

from tests.chaos.cluster import PATHS, WIDGETS
from tests.chaos.history import Relist, State
from tests.harness.api_proxy import ApiProxy, error_event, status_answer

RESOURCES = {path: resource for resource, path in PATHS.items()}


class Tap(ApiProxy):
    def __init__(self, control_plane, history):
        super().__init__(control_plane.url, control_plane.ssl_context())
        self.deleted_widgets = set()  # the states whose DELETED a watch passed to a bridge
        self._history = history
        self._refused = defaultdict(set)  # versions, by scope
        self._oldest = 0
        self._gone = None
        self.inject(self._too_old, self._refuse, times=None)

    def expire(self, version, *, as_status):
        """Acts as if the history before `version` had been compacted. A 410 has two forms."""
        self._oldest = version
        self._gone = status_answer(410) if as_status else error_event(410)

    def _too_old(self, request):
        return request.path in RESOURCES and request.is_watch and _version(request) < self._oldest

    def _refuse(self, request):
        self._note_refusal(request)
        return self._gone

    def _note_refusal(self, request):
        self._refused[_scope(request)].add(_version(request))

    async def _forward(self, request, raw):
        if request.path not in RESOURCES:
            return await super()._forward(request, raw)
        headers = {k: v for k, v in request.headers.items() if k in ("Accept", "Authorization")}
        headers["Accept-Encoding"] = "identity"
        url = URL(self._target + raw.raw_path, encoded=True)
        async with self._http.get(url, headers=headers, ssl=self._tls) as upstream:
            kept = {
                k: v for k, v in upstream.headers.items() if k in ("Content-Type", "Retry-After")
            }
            if request.is_watch and upstream.ok:
                response = web.StreamResponse(headers=kept)
                await response.prepare(raw)
                await self._pass_events(request, upstream, response)
                return response
            body = await upstream.read()
        if request.is_watch and upstream.status == 410:
            self._note_refusal(request)
        elif upstream.status == 403 and not request.is_watch:
            self._history.forbidden.append(time.monotonic())
        elif upstream.ok:
            self._note_list(request, json.loads(body))
        return web.Response(status=upstream.status, headers=kept, body=body)

    async def _pass_events(self, request, upstream, response):
        partial = b""
        async for chunk in upstream.content.iter_any():
            *lines, partial = (partial + chunk).split(b"\n")
            for line in lines:
                self._note_event(request, line)
            await response.write(chunk)

    def _note_event(self, request, line):
        if line.startswith(b'{"type":"ERROR"') and json.loads(line)["object"]["code"] == 410:
            self._note_refusal(request)
        elif line.startswith(b'{"type":"DELETED"') and RESOURCES[request.path] == WIDGETS:
            self.deleted_widgets.add(State.of(json.loads(line)["object"]))

    def _note_list(self, request, answer):
        if answer["kind"] != "PartialObjectMetadataList":  # which is a mere list of names
            scope, version = _scope(request), int(answer["metadata"]["resourceVersion"])
            self._history.relists.append(Relist(*scope, version, frozenset(self._refused[scope])))


def _scope(request):
    """The resource, and whether the request has a selector."""
    return RESOURCES[request.path], bool(request.query.get("labelSelector"))


def _version(request):
    return int(request.query.get("resourceVersion") or 0)
