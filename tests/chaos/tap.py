"""Stands between the bridges and the API server, and notes where its history had gaps."""

import json
import time

from aiohttp import web
from yarl import URL

from tests.chaos.history import Relist
from tests.chaos.writers import SERVICES
from tests.harness.api_proxy import ApiProxy, error_event, status_answer


class Tap(ApiProxy):
    def __init__(self, control_plane, history):
        super().__init__(control_plane.url, control_plane.ssl_context())
        self.last_change = 0.0  # when a watch last brought something
        self._history = history
        self._refused = {False: set(), True: set()}  # by whether the watch had a selector
        self._oldest = 0
        self._gone = None
        self.inject(self._too_old, self._refuse, times=None)

    def expire(self, version, *, as_status):
        """Acts as if the history before `version` had been compacted. A 410 has two forms."""
        self._oldest = version
        self._gone = status_answer(410) if as_status else error_event(410)

    def _too_old(self, request):
        return request.path == SERVICES and request.is_watch and _version(request) < self._oldest

    def _refuse(self, request):
        self._note_refusal(request)
        return self._gone

    def _note_refusal(self, request):
        self._refused[_selective(request)].add(_version(request))

    async def _forward(self, request, raw):
        if request.path != SERVICES:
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
        elif upstream.ok:
            self._note_list(request, json.loads(body))
        return web.Response(status=upstream.status, headers=kept, body=body)

    async def _pass_events(self, request, upstream, response):
        partial = b""
        async for chunk in upstream.content.iter_any():
            *lines, partial = (partial + chunk).split(b"\n")
            for line in lines:
                if (
                    line.startswith(b'{"type":"ERROR"')
                    and json.loads(line)["object"]["code"] == 410
                ):
                    self._note_refusal(request)
            await response.write(chunk)
            self.last_change = time.monotonic()

    def _note_list(self, request, answer):
        if answer["kind"] == "ServiceList":  # and not a mere list of names
            selective, version = _selective(request), int(answer["metadata"]["resourceVersion"])
            refused = frozenset(self._refused[selective])
            self._history.relists.append(Relist(selective, version, refused))


def _selective(request):
    return bool(request.query.get("labelSelector"))


def _version(request):
    return int(request.query.get("resourceVersion") or 0)
