"""Fission's signature, apart from the relay's code so that it can check the relay's."""

import hashlib
import hmac

SECRET = "benchmark-secret"
# HKDF (RFC 5869): no salt is a salt of zeros, and 32 bytes are its first block.
_EXTRACTED = hmac.digest(bytes(32), SECRET.encode(), "sha256")
_KEY = hmac.digest(_EXTRACTED, b"fission-internal-v1:router-internal\x01", "sha256")


def sign(path: str, body: bytes, timestamp: int) -> str:
    signed = f"POST\n{path}\n{hashlib.sha256(body).hexdigest()}\n{timestamp // 60 * 60}"
    return hmac.digest(_KEY, signed.encode(), "sha256").hex()
