"""What a run installs besides triggers: a custom kind, and the bridge's rights."""

from kubecourier.sandbox import manifests

NAMESPACE = "chaos"
GROUP = "chaos.kubecourier.io"
SERVICES, WIDGETS = "services", "widgets"
PATHS = {
    SERVICES: f"/api/v1/namespaces/{NAMESPACE}/services",
    WIDGETS: f"/apis/{GROUP}/v1/namespaces/{NAMESPACE}/widgets",
}
KINDS = {SERVICES: ("v1", "Service"), WIDGETS: (f"{GROUP}/v1", "Widget")}
WIDGET_PREFIX = "widget-"

WIDGET_CRD = manifests.manifest(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "", f"{WIDGETS}.{GROUP}"
) | {
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"plural": WIDGETS, "kind": "Widget"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    }
}

BRIDGE_USER = "alice"
RBAC = "rbac.authorization.k8s.io"
TRIGGER_GROUPS = ["kubecourier.io", "fission.io"]
TRIGGER_RESOURCES = ["watchtriggers", "kuberneteswatchtriggers"]
# The rights that the chart gives, in two roles, so that a fault can revoke either.
OBJECTS_ROLE, TRIGGERS_ROLE = "chaos-objects", "chaos-triggers"
ROLES = {
    OBJECTS_ROLE: [
        {"apiGroups": ["", GROUP], "resources": list(PATHS), "verbs": ["list", "watch"]},
    ],
    TRIGGERS_ROLE: [
        {"apiGroups": TRIGGER_GROUPS, "resources": TRIGGER_RESOURCES, "verbs": ["list", "watch"]},
        {
            "apiGroups": TRIGGER_GROUPS,
            "resources": [f"{resource}/status" for resource in TRIGGER_RESOURCES],
            "verbs": ["patch"],
        },
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
    ],
}


def resource_of(name):
    """An object's name tells its resource, so the history needs only names."""
    return WIDGETS if name.startswith(WIDGET_PREFIX) else SERVICES


def role(name):
    return manifests.manifest(f"{RBAC}/v1", "ClusterRole", "", name) | {"rules": ROLES[name]}


def binding(name):
    return manifests.manifest(f"{RBAC}/v1", "ClusterRoleBinding", "", name) | {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": BRIDGE_USER}],
    }
