"""A stand-in for Fission's router and the functions behind it.

It checks signatures with code of its own, so that it is a second opinion on the relay's.
"""

import hashlib
import hmac
import time

from aiohttp import web

from kubecourier.sandbox.web import Answer, Behaviour, RecordingServer, Request, choose

SECRET = "sandbox-secret"
MAX_SKEW_SECONDS = 60
ROUTE_MISS = Answer(404, {"X-Fission-Route-Miss": "true"}, "404 page not found\n")


def function_path(namespace: str, name: str) -> str:
    """Where the router serves a function. `name` may end in `:alias` or `:version`."""
    scope = "" if namespace == "default" else f"/{namespace}"
    return f"/fission-function{scope}/{name}"


class Router(RecordingServer):
    """Answers 200 on any path until told otherwise, and 401 to a request that is not well signed.

    With an empty `secret` it checks nothing, and can stand for any other endpoint too.
    """

    def __init__(self, secret: str = SECRET, *, record: bool = True) -> None:
        super().__init__(record=record)
        self.secret = secret
        self._behaviours: dict[str | None, Behaviour] = {}

    def behave(self, behaviour: Behaviour, *, path: str | None = None) -> None:
        """Sets what the function at `path` does, or else each that has no behaviour of its own."""
        self._behaviours[path] = behaviour

    async def _handle(self, request: Request, raw: web.BaseRequest) -> web.StreamResponse:
        if self.secret and not self._well_signed(request, raw.raw_path):
            return await self._answer(request, raw, Answer(401))
        behaviour = self._behaviours.get(request.path, self._behaviours.get(None))
        return await self._answer(request, raw, await choose(behaviour, request) or Answer())

    def _well_signed(self, request: Request, uri: str) -> bool:
        try:
            timestamp = int(request.headers["X-Fission-Auth-Timestamp"])
            signature = request.headers["X-Fission-Auth-Signature"]
        except (KeyError, ValueError):
            return False
        if abs(int(time.time()) - timestamp) > MAX_SKEW_SECONDS:
            return False
        # HKDF (RFC 5869): no salt is a salt of zeros, and 32 bytes are its first block.
        extracted = hmac.digest(bytes(32), self.secret.encode(), "sha256")
        key = hmac.digest(extracted, b"fission-internal-v1:router-internal\x01", "sha256")
        digest = hashlib.sha256(request.body).hexdigest()
        signed = f"{request.method}\n{uri}\n{digest}\n{timestamp // 60 * 60}"
        return signature == hmac.digest(key, signed.encode(), "sha256").hex()
