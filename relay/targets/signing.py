"""The signature that Fission's internal router asks of its callers."""

import hashlib
import hmac
import time

INFO = b"fission-internal-v1:router-internal"


class Signer:
    def __init__(self, secret: bytes) -> None:
        # HKDF-SHA256 without a salt. The 32 bytes that are needed are its first block.
        extracted = hmac.digest(bytes(32), secret, "sha256")
        self._key = hmac.digest(extracted, INFO + b"\x01", "sha256")

    def headers(self, uri: str, body: bytes) -> dict[str, str]:
        now = int(time.time())
        signed = f"POST\n{uri}\n{hashlib.sha256(body).hexdigest()}\n{now - now % 60}"
        mac = hmac.digest(self._key, signed.encode(), "sha256")
        return {"X-Fission-Auth-Timestamp": str(now), "X-Fission-Auth-Signature": mac.hex()}
