"""`kubecourier relay`."""

import os
from pathlib import Path
from typing import Any

import click

from kubecourier.broker.options import redact
from kubecourier.cli import options
from kubecourier.cli.options import Parsed, at_least, setting
from kubecourier.schemas.triggers import MAX_CONCURRENCY
from kubecourier.schemas.units import parse_duration


def _router_url(text: str) -> str:
    from yarl import URL

    try:
        url = URL(text.strip())
        valid = url.scheme in ("http", "https") and url.raw_host and url.port != 0
    except ValueError:
        valid = False
    # Tenants see this URL in their conditions, so it may hold no password.
    if not valid or url.query_string or url.fragment or "@" in text or " " in text.strip():
        raise ValueError(
            f"{redact(text)!r} is not the router's URL: "
            "write it like http://router-internal.fission:8889"
        )
    return str(url).rstrip("/")


@click.command("relay")
@setting(
    "--router-url",
    also="ROUTER_INTERNAL_URL",
    type=Parsed("url", _router_url),
    help="Fission's internal router. Also read from ROUTER_INTERNAL_URL.",
)
@setting(
    "--endpoints",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file of named endpoints; re-read when it changes.",
)
@setting(
    "--concurrency",
    type=click.IntRange(1, MAX_CONCURRENCY),
    help="Requests at once, for triggers that set none. "
    "Default: 1 for Fission's kind, 16 for a WatchTrigger.",
)
@setting(
    "--timeout",
    type=Parsed("duration", at_least("1ms", parse_duration)),
    default="5m",
    help="How long a request may take, for triggers that set none.",
)
@setting(
    "--retry-for",
    type=options.DURATION,
    default="24h",
    help="How long an object may fail before a dead letter, for triggers that set none.",
)
@setting(
    "--drain-timeout",
    type=options.DURATION,
    default="25s",
    help="How long requests in flight may finish when the relay stops or hands a trigger over.",
)
@options.service_options(9181)
@options.nats_options
def command(log_format: Any, log_level: str, **flags: Any) -> None:
    """Deliver stored events over HTTP, until each is taken.

    Requests to the router are signed with FISSION_INTERNAL_AUTH_SECRET, if it is set. Every flag
    also reads KUBECOURIER_<FLAG>, such as KUBECOURIER_NATS_URL.

    \b
    Examples:
      kubecourier relay --router-url http://router-internal.fission:8889
      kubecourier relay --endpoints endpoints.yaml --retry-for 1h
    """
    from kubecourier.relay.service import serve
    from kubecourier.relay.settings import Settings
    from kubecourier.service import logs, runtime

    logs.configure(log_format, log_level)
    secret = os.fsencode(os.environ.get("FISSION_INTERNAL_AUTH_SECRET", ""))
    try:
        runtime.run(serve(Settings(secret=secret, **flags)))
    except runtime.CannotStart as error:
        raise click.ClickException(str(error)) from None
