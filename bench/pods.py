"""The objects that are watched, which are nearly always pods."""

from collections.abc import Callable
from typing import TypeAlias

from kubecourier.sandbox import manifests
from kubecourier.sandbox.manifests import Manifest

Shape: TypeAlias = Callable[[str], Manifest]

SERVICES = ("ads", "cart", "catalog", "currency", "email", "fraud", "ledger", "payment", "tax")
# One empty entry asks the API server to keep no record of managed fields.
UNMANAGED: list[Manifest] = [{}]


def name(index: int) -> str:
    """All have one length, so that a stored pod can be copied under another name."""
    return f"pod-{index:07d}"


def config_map(namespace: str) -> Manifest:
    """About 300 bytes, as the API server returns it."""
    manifest = manifests.manifest("v1", "ConfigMap", namespace, name(0), managedFields=UNMANAGED)
    return manifest | {"data": {"url": "http://checkout.shop.svc.cluster.local", "level": "info"}}


def small(namespace: str) -> Manifest:
    """About 1 KB, as the API server returns it."""
    return manifests.pod(namespace, name(0), size=290, managedFields=UNMANAGED)


def padded(namespace: str) -> Manifest:
    """About 5 KB, and cheap to change.

    The API server takes a whole core to patch 100 typical pods a second, and its queue would then
    be all that latency shows.
    """
    return manifests.pod(namespace, name(0), size=4300, managedFields=UNMANAGED)


def typical(namespace: str) -> Manifest:
    """About 5 KB, as the API server returns it.

    The size comes from fields, as a Deployment's pod's does. One long string would cost far less
    to encode and decode.
    """
    labels = {"app": "checkout", "tier": "backend", "pod-template-hash": "7d9f8b6c54"}
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": "9090"}
    pod = manifests.pod(namespace, name(0), labels=labels, annotations=annotations)
    pod["spec"]["volumes"] = [
        {"name": "config", "configMap": {"name": "checkout-config"}},
        {"name": "scratch", "emptyDir": {}},
    ]
    pod["spec"]["containers"][0] |= {
        "args": ["--config=/etc/checkout/config.yaml", "--listen=:8080"],
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [
            {"name": f"{service.upper()}_URL", "value": f"http://{service}.shop.svc.cluster.local"}
            for service in SERVICES
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/checkout", "readOnly": True},
            {"name": "scratch", "mountPath": "/tmp"},
        ],
        "startupProbe": {"tcpSocket": {"port": "http"}},
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
        "securityContext": {"allowPrivilegeEscalation": False, "runAsNonRoot": True},
    }
    return pod
