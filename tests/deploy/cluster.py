"""A control plane with an audit log, on which Helm really installs the chart."""

import asyncio
import json
from contextlib import asynccontextmanager
from itertools import product

from kubecourier.sandbox import manifests
from tests.deploy.chart import CHART, NAMESPACE, RELEASE, run
from tests.deploy.kubelet import Kubelet

BRIDGE = f"system:serviceaccount:{NAMESPACE}:kubecourier-bridge"
RBAC = "rbac.authorization.k8s.io/v1"


class Cluster:
    def __init__(self, control_plane, kube, router):
        self.control_plane = control_plane
        self.kube = kube
        self.router = router
        self._audit_start = 0

    async def create_secret(self, name, data):
        await self.kube.apply(
            manifests.manifest("v1", "Secret", NAMESPACE, name) | {"stringData": data}
        )

    async def helm(self, *args, values=None):
        """Runs Helm, and the Jobs that it waits for."""
        access = "--kubeconfig", self.control_plane.kubeconfig, "--namespace", NAMESPACE
        helm = asyncio.create_task(run("helm", *args, *access, stdin=json.dumps(values)))
        try:
            while not helm.done():
                for job in await self.kube.list("batch/v1", "Job", NAMESPACE):
                    if not job["status"]:
                        async with self._kubelet(None) as kubelet:
                            await kubelet.run_job(job)
                await asyncio.wait([helm], timeout=0.1)
            return helm.result()
        finally:
            helm.cancel()

    async def upgrade(self, values, *flags):
        return await self.helm("upgrade", RELEASE, CHART, "--values", "-", *flags, values=values)

    @asynccontextmanager
    async def release(self, values, disks):
        """Installs the chart, yields its pods once they pass their probes, and uninstalls it."""
        self._audit_start = len(self.control_plane.audit_events())
        await self.upgrade(values, "--install")
        try:
            async with self._kubelet(disks) as kubelet:
                await kubelet.run_workloads()
                yield kubelet
        finally:
            await self.helm("uninstall", RELEASE)

    def bridge_requests(self):
        """What the audit log has of the bridge since the install."""
        events = self.control_plane.audit_events()[self._audit_start :]
        return [event for event in events if event["user"].get("username") == BRIDGE]

    def used_rights(self):
        """Each as namespace, group, resource and verb. The whole cluster is the namespace ""."""
        return {
            (
                about.get("namespace", ""),
                about.get("apiGroup", ""),
                "/".join(filter(None, [about["resource"], about.get("subresource")])),
                event["verb"],
            )
            for event in self.bridge_requests()
            if (about := event.get("objectRef"))
        }

    async def granted_rights(self):
        """In the same form, from every binding in the cluster that names the bridge."""
        rights = set()
        for kind in ("ClusterRoleBinding", "RoleBinding"):
            for binding in await self.kube.list(RBAC, kind):
                if any(
                    each["name"] == "kubecourier-bridge" for each in binding.get("subjects", [])
                ):
                    namespace, named = binding["metadata"].get("namespace", ""), binding["roleRef"]
                    role = await self.kube.get((RBAC, named["kind"], namespace, named["name"]))
                    for rule in role["rules"]:
                        parts = rule["apiGroups"], rule["resources"], rule["verbs"]
                        rights.update(product([namespace], *parts))
        return rights

    def _kubelet(self, disks):
        hosts = {f"router-internal.{NAMESPACE}:8889": self.router.url.removeprefix("http://")}
        return Kubelet(self.control_plane, self.kube, NAMESPACE, disks, hosts)
