"""NKeys, and the JWTs of a NATS in operator mode, which alone has tiered limits."""

import base64
import json
import secrets

import nkeys

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


class Key:
    def __init__(self, kind=nkeys.PREFIX_BYTE_USER):
        self.seed = nkeys.encode_seed(secrets.token_bytes(32), kind).decode()
        self._pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self._pair.public_key.decode()

    def issue(self, subject, type, **claims):
        """Returns a JWT about the key `subject`, signed with this one."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": subject.public}
        body["nats"] = {"type": type, "version": 2, **claims}
        signed = ".".join(_encode(json.dumps(part).encode()) for part in (header, body))
        return f"{signed}.{_encode(self._pair.sign(signed.encode()))}"


def tiered_account(*tiers):
    """Returns a server's configuration, and the credentials of a user of such an account."""
    operator, user = Key(nkeys.PREFIX_BYTE_OPERATOR), Key()
    system, account = Key(nkeys.PREFIX_BYTE_ACCOUNT), Key(nkeys.PREFIX_BYTE_ACCOUNT)
    tier = {"disk_storage": -1, "mem_storage": -1, "streams": -1, "consumer": -1}
    limits = UNLIMITED | {"conn": -1, "tiered_limits": dict.fromkeys(tiers, tier)}
    accounts = {
        system.public: operator.issue(system, "account"),
        account.public: operator.issue(account, "account", limits=limits),
    }
    config = f"""
        operator: "{operator.issue(operator, "operator")}"
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload: {json.dumps(accounts)}
    """
    blocks = {
        "NATS USER JWT": account.issue(user, "user", **UNLIMITED),
        "USER NKEY SEED": user.seed,
    }
    return config, "".join(
        f"-----BEGIN {name}-----\n{text}\n------END {name}------\n" for name, text in blocks.items()
    )


def _encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
