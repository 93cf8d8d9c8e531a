"""Creates the Secret with NATS' passwords, unless it exists. Arguments: token folder, name."""

import json
import os
import secrets
import ssl
import sys
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path

account, name = Path(sys.argv[1]), sys.argv[2]
secret = {
    "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "kubecourier"}},
    "stringData": {key: secrets.token_hex(24) for key in ("password", "route-password")},
}
tls = ssl.create_default_context(cafile=account / "ca.crt")
tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the authorities of many older clusters fail it
server = HTTPSConnection(
    os.environ["KUBERNETES_SERVICE_HOST"],
    int(os.environ["KUBERNETES_SERVICE_PORT"]),
    context=tls,
    timeout=30,
)
server.request(
    "POST",
    f"/api/v1/namespaces/{(account / 'namespace').read_text()}/secrets",
    json.dumps(secret),
    {
        "Authorization": f"Bearer {(account / 'token').read_text()}",
        "Content-Type": "application/json",
    },
)
answer = server.getresponse()
if answer.status == HTTPStatus.CREATED:
    print(f"Created the Secret {name}.")
elif answer.status == HTTPStatus.CONFLICT:
    print(f"The Secret {name} exists, and stays as it is.")
else:
    sys.exit(
        f"Could not create the Secret {name} ({answer.status} {answer.reason}): "
        "create it yourself, and name it in nats.existingSecret."
    )
