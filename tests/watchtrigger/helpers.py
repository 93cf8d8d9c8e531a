"""Manifests and readings that the WatchTrigger's tests share."""

import secrets

from kubecourier.sandbox import manifests
from kubecourier.sandbox.router import function_path

RBAC = "rbac.authorization.k8s.io"


def unique(stem):
    return f"{stem}-{secrets.token_hex(4)}"


def watch_trigger(home, name="watch", **spec):
    """A trigger in `home`: unless told otherwise, on ConfigMaps and calling its namesake."""
    spec = {"resource": "configmaps", "target": {"function": {"name": name}}} | spec
    trigger = manifests.manifest("kubecourier.io/v1", "WatchTrigger", home, name)
    return trigger | {"spec": {key: value for key, value in spec.items() if value is not None}}


def path_of(trigger):
    function = trigger["spec"]["target"]["function"]["name"]
    return function_path(trigger["metadata"]["namespace"], function)


def custom_crd(kind, plural, *, scope="Namespaced", versions=("v1",)):
    """A CRD in a group of its own, whose objects can hold anything."""
    group = f"{unique('test')}.example.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    common = {"served": True, "schema": schema, "subresources": {"status": {}}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": name, "storage": name == versions[0], **common} for name in versions],
    }
    api_version = "apiextensions.k8s.io/v1"
    crd = manifests.manifest(api_version, "CustomResourceDefinition", "", f"{plural}.{group}")
    return crd | {"spec": spec}


def deployment(namespace, name):
    pod = manifests.pod(namespace, name)
    template = {"metadata": {"labels": {"app": name}}, "spec": pod["spec"]}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifests.manifest("apps/v1", "Deployment", namespace, name) | {"spec": spec}


def summary(requests):
    return [(request.type, request.name) for request in requests]
