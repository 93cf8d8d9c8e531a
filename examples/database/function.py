"""A Fission function that provisions each Database, and cleans up before it is deleted.

An event can arrive twice or late, so the function reads the current Database from the API server
and acts on that. Any error becomes a 500, which makes the relay try again.
"""

import json
import ssl
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from flask import request

API_SERVER = "https://kubernetes.default.svc"
CREDENTIALS = Path("/secrets/shop/provision-database")
FINALIZER = "shop.example.com/deprovision"


def main():
    metadata = request.get_json()["metadata"]
    namespace, name = metadata["namespace"], metadata["name"]
    path = f"/apis/shop.example.com/v1/namespaces/{namespace}/databases/{name}"
    database = call("GET", path)
    if database is None:
        return "gone"
    finalizers = database["metadata"].get("finalizers", [])

    if "deletionTimestamp" in database["metadata"]:
        deprovision(namespace, name)
        set_finalizers(path, database, [other for other in finalizers if other != FINALIZER])
        return "deprovisioned"

    # Add the finalizer first, so that the Database cannot be deleted without a cleanup.
    if FINALIZER not in finalizers and not set_finalizers(path, database, [*finalizers, FINALIZER]):
        return "gone"
    provision(namespace, name, database["spec"])
    status = {"observedGeneration": database["metadata"]["generation"]}
    call("PATCH", f"{path}/status", {"status": status})
    return "provisioned"


# A ConfigMap stands in for the real database. Call your provider in these two functions.
def provision(namespace, name, spec):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    record = {"metadata": {"name": f"database-{name}"}, "data": {"size": spec["size"]}}
    if call("PATCH", f"{path}/database-{name}", record) is None:
        call("POST", path, record)


def deprovision(namespace, name):
    call("DELETE", f"/api/v1/namespaces/{namespace}/configmaps/database-{name}")


def set_finalizers(path, database, finalizers):
    # The resourceVersion makes this fail if someone else has changed the Database meanwhile.
    version = database["metadata"]["resourceVersion"]
    return call("PATCH", path, {"metadata": {"finalizers": finalizers, "resourceVersion": version}})


def call(method, path, body=None):
    """Return the API server's answer, or None if there is no such object."""
    headers = {
        "Authorization": f"Bearer {(CREDENTIALS / 'token').read_text()}",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
    }
    data = None if body is None else json.dumps(body).encode()
    tls = ssl.create_default_context(cafile=CREDENTIALS / "ca.crt")
    try:
        with urlopen(
            Request(API_SERVER + path, data, headers, method=method), context=tls, timeout=10
        ) as answer:
            return json.load(answer)
    except HTTPError as error:
        if error.code == 404:
            return None
        raise
