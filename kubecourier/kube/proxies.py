"""Chooses the proxy for an API server, by the rules that kubectl has from Go."""

import ipaddress
import os

from yarl import URL


def choose(server: URL, proxy_url: str) -> URL | None:
    """The cluster's `proxy-url`, else the environment's. Raise ValueError if it is unusable."""
    if proxy_url:
        return _parse(proxy_url, "proxy-url")
    variable = f"{server.scheme.upper()}_PROXY"
    proxy = _variable(variable)
    exempt = _variable("NO_PROXY").lower().split(",")
    if not proxy or is_loopback(server) or any(_covers(each.strip(), server) for each in exempt):
        return None
    return _parse(proxy if "://" in proxy else f"http://{proxy}", variable)


def is_loopback(server: URL) -> bool:
    try:
        return ipaddress.ip_address(server.host or "").is_loopback
    except ValueError:
        return server.host == "localhost"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _parse(text: str, source: str) -> URL:
    """No error quotes the URL, which may hold a password."""
    try:
        proxy = URL(text)
    except ValueError:
        raise ValueError(f"{source} is not a URL") from None
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ValueError(
            f"{source} must start with http:// or https://. SOCKS is not supported: "
            "run `kubectl proxy`, and use its address as the server"
        )
    return proxy


def _covers(entry: str, server: URL) -> bool:
    """Whether an entry of NO_PROXY is `*`, or the server's network, address or domain."""
    if entry == "*":
        return True
    host = server.raw_host or ""
    if entry.startswith("[") or entry.count(":") == 1:
        entry = entry.removesuffix(f":{server.port}").strip("[]")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        pass  # one of the two is a name
    if entry.startswith((".", "*.")):  # only the names below the domain
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))
