"""How to reach the API server, and as whom. kubernetes_asyncio reads the configuration."""

import asyncio
import logging
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
EXEC_TIMEOUT = 30

# It logs each failure that it also raises.
logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)


class BadKubeconfig(Exception):
    """The message names the cause and the cure."""


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str  # the context's, or the pod's
    authorization: str = field(repr=False)
    tls: ssl.SSLContext
    tls_name: str | None
    proxy: str | None


async def load(kubeconfig: Path | None, context: str | None) -> Credentials:
    """Read it all anew: a token file may have been replaced, or a plugin's token have expired."""
    path = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
    in_pod = not path and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    path = path or "~/.kube/config"
    source = "the pod's service account" if in_pod else f"the kubeconfig {path}"
    if not in_pod and not any(Path(p).expanduser().is_file() for p in path.split(os.pathsep)):
        raise BadKubeconfig(f"there is no kubeconfig at {path}: give --kubeconfig, or KUBECONFIG")
    settings = Configuration()
    try:
        if in_pod:
            config.load_incluster_config(settings, try_refresh_token=False)
            namespace = POD_NAMESPACE.read_text().strip()
        else:
            async with asyncio.timeout(EXEC_TIMEOUT):
                loader = await config.load_kube_config(
                    path, context, settings, persist_config=False
                )
            namespace = (loader.current_context or {})["context"].get("namespace")
        server = urlsplit(settings.host or "")
        if not settings.host or server.scheme not in ("http", "https") or server.port == 0:
            raise ValueError("its server must be a URL that starts with https://")
        return Credentials(
            server=settings.host,
            namespace=namespace or "default",
            authorization=settings.api_key.get("BearerToken", "").strip(),
            tls=_tls(settings),
            tls_name=settings.tls_server_name,
            proxy=settings.proxy,
        )
    except Exception as error:  # the loader trusts the file's shape, and fails in any way
        raise BadKubeconfig(
            f"cannot use {source}: {_explain(error)}. Check it, --kubeconfig and --context"
        ) from None


def _tls(settings: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turns this on, and the authorities of many older clusters fail it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _explain(error: Exception) -> str:
    if isinstance(error, yaml.YAMLError):  # its own text would quote the file, tokens and all
        mark = getattr(error, "problem_mark", None)
        return "it is not YAML" + (f" at line {mark.line + 1}" if mark else "")
    if isinstance(error, TimeoutError):
        return "its credential plugin did not answer"
    if isinstance(error, config.ConfigException | OSError | ValueError):
        return " ".join(str(error).split())[:300].rstrip(".")
    return "it does not have the shape of a kubeconfig"
