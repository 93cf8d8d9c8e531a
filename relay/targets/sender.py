"""Makes the request for an event, to a function or an endpoint, and judges the answer."""

import re
from bisect import bisect
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate

from yarl import URL

from kubecourier.cel import expressions
from kubecourier.cel.budget import CpuBudget
from kubecourier.relay.scheduling.outcomes import Answer, Outcome
from kubecourier.relay.targets import answers, formats, http
from kubecourier.relay.targets.endpoints import Endpoint, Endpoints
from kubecourier.relay.targets.http import Broken, Client, NoConnection, Route
from kubecourier.relay.targets.signing import Signer
from kubecourier.schemas.conditions import Problem, Reason
from kubecourier.schemas.events import Event
from kubecourier.schemas.triggers import Function, Target
from kubecourier.schemas.units import format_duration

ANSWER_LENGTH = 1000


@dataclass(frozen=True)
class Outlets:
    """The ways out that the operator has given this relay."""

    client: Client
    router_url: str | None
    signer: Signer | None
    endpoints: Endpoints


class Sender:
    def __init__(self, outlets: Outlets, namespace: str, target: Target, timeout: float) -> None:
        self.target = target
        self.timeout = timeout
        self._outlets = outlets
        self._namespace = namespace
        self._cpu_budget = CpuBudget(namespace)

    @property
    def obstacle(self) -> Problem | None:
        """What keeps any request from being made."""
        if self.target.function:
            if self._outlets.router_url:
                return None
            return Problem(Reason.NO_ROUTER.value, "events wait: give the relay a --router-url")
        if self._outlets.endpoints.get(self.target.endpoint, self._namespace):
            return None
        return Problem(
            Reason.UNKNOWN_ENDPOINT.value,
            f"events wait: ask an operator to grant {self.target} to namespace {self._namespace} "
            "in the relay's --endpoints file",
        )

    async def render(self, event: Event, replay: str) -> tuple[bytes, dict[str, str]]:
        """Return a request's body, and the headers that are the same for each attempt."""
        headers = event.headers()
        if replay:
            headers["X-Courier-Replay"] = replay
        if self.target.format == "object":
            return event.body, headers
        format, delivery_id = self.target.format, _delivery_id(event, replay)
        message = await self.text_of(self.target.message, event) if format == "chat" else None
        body, more = await self._cpu_budget.run(
            lambda: formats.render(format, event, delivery_id, message or "")
        )
        return body, headers | more

    async def text_of(self, source: str, event: Event) -> str | None:
        """Return what one of the trigger's expressions gives for an event, unless it fails."""
        if source:
            request = expressions.request("text", source, event.type, event.body, event.old_body)
            reply = await self._cpu_budget.evaluate(request)
            return None if reply.error else str(reply.value)
        return None

    async def post(
        self, event: Event, body: bytes, headers: dict[str, str], start_by: float
    ) -> Answer:
        """Raise TooLate if no connection is open by `start_by`."""
        outlets, endpoint = self._outlets, None
        if self.target.function and outlets.router_url:
            function = _choose(self.target.function, event.key)
            target, place = f"function {function}", f"the router at {outlets.router_url}"
            route = _function_route(outlets.router_url, self._namespace, function)
            if outlets.signer:
                headers |= outlets.signer.headers(route.url.raw_path_qs, body)
        elif endpoint := outlets.endpoints.get(self.target.endpoint, self._namespace):
            target = place = str(self.target)
            route = endpoint.route
            delivery_id = _delivery_id(event, headers.get("X-Courier-Replay", ""))
            headers |= endpoint.signature(delivery_id, body)
        else:
            return Answer(Outcome.UNAVAILABLE, self.obstacle)
        try:
            status, received, start = await outlets.client.post(
                route, headers, body, self.timeout, start_by
            )
        except NoConnection as error:
            cure = "the relay's --endpoints file" if endpoint else "the relay's --router-url"
            return answers.unreachable(
                f"cannot reach {place} ({error}): check that it runs, network policies, and {cure}"
            )
        except TimeoutError:
            limit = format_duration(self.timeout)
            return answers.unanswered(f"{target} did not answer within {limit}: see its log")
        except Broken as error:
            return answers.unanswered(f"the connection to {target} broke: {error}")
        text = start.decode(errors="replace") if status >= 300 else ""
        if endpoint and text and _quotes(text, endpoint):
            text = "(withheld: it quotes the endpoint's URL or headers)"
        path = route.url.raw_path
        return answers.judge(
            target, status, received, text[:ANSWER_LENGTH], router=not endpoint, path=path
        )


def _delivery_id(event: Event, replay: str) -> str:
    return f"{event.id}-{replay}" if replay else event.id


def _choose(function: Function, key: str) -> str:
    """Return `name`, `name:alias` or `name:version`; by weight, the same for all of one object."""
    if not function.weights:
        return str(function)
    bounds = list(accumulate(weight for _, weight in function.weights))
    point = int.from_bytes(blake2b(key.encode(), digest_size=8).digest()) % bounds[-1]
    return function.weights[bisect(bounds, point)][0]


@lru_cache(maxsize=4096)
def _function_route(router: str, namespace: str, function: str) -> Route:
    within = "" if namespace == "default" else f"/{namespace}"
    return http.route(URL(f"{router}/fission-function{within}/{function}", encoded=True), {})


def _quotes(text: str, endpoint: Endpoint) -> bool:
    url = endpoint.url
    secrets = " ".join([url.raw_authority, url.raw_path_qs, *endpoint.headers.values()])
    words = [url.raw_host or "", *re.findall(r"[A-Za-z0-9]{3,}", secrets)]
    return any(word.lower() in text.lower() for word in words) or (
        bool(url.raw_user) and "basic " in text.lower()
    )
