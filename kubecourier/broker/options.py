"""How to reach NATS."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from kubecourier.schemas.subjects import DEFAULT_PREFIX, Names

DEFAULT_URL = "nats://127.0.0.1:4222"


@dataclass(frozen=True, kw_only=True)
class NatsOptions:
    """The connection flags of the commands. A bad value raises ValueError."""

    url: str = field(default=DEFAULT_URL, repr=False)
    """One URL, or several with commas."""
    prefix: str = DEFAULT_PREFIX
    credentials: Path | None = None
    """A `.creds` file."""
    token: str | None = field(default=None, repr=False)
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def __post_init__(self) -> None:
        Names(self.prefix)
        self.urls()
        self.tls()
        if bool(self.user) != bool(self.password):
            raise ValueError("a NATS user and password go together: give both or neither")

    def urls(self) -> list[str]:
        urls = []
        for text in map(str.strip, self.url.split(",")):
            try:
                url = urlsplit(text if "://" in text else f"nats://{text}")
                valid = (
                    url.scheme in ("nats", "tls", "ws", "wss") and url.hostname and url.port != 0
                )
            except ValueError:
                valid = False
            if not valid:
                raise ValueError(
                    f"{redact(text)!r} is not a NATS URL: write it like {DEFAULT_URL}, "
                    "or tls://nats.example.com:4222"
                )
            urls.append(url.geturl())
        return urls

    def tls(self) -> ssl.SSLContext | None:
        if not (self.tls_ca or self.tls_cert or self.tls_key):
            return None
        if self.tls_key and not self.tls_cert:
            raise ValueError("a TLS key for NATS needs its certificate: give both")
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            raise ValueError(f"the TLS files for NATS are not readable PEM: {error}") from None
        return context


def redact(url: str) -> str:
    """Return a URL without the credentials that it may hold."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url.rpartition("@")[2]
    return scheme + separator + rest.rpartition("@")[2]
