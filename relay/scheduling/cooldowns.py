"""At most one event for each key in a period. No I/O.

An event claims its key, and the claim is committed before the request. So a crash can repeat
that event, but cannot let another through.
"""

from hashlib import blake2b

from kubecourier.schemas.state import Claim

# They are stored with every commit. Beyond this the oldest claims end early.
MAX_KEYS = 10_000
# A claim is made this much longer than its period, for the time until its request starts.
LEAD = 2.0


class Cooldowns:
    def __init__(self, claims: dict[str, Claim]) -> None:
        self._claims = dict(claims)  # the one that ends first comes first

    def claim(self, key: str, seq: int, replaces: int, period: float, now: float) -> bool:
        """Return whether an event may be sent. It inherits the claim of one that it `replaces`."""
        key = _hashed(key)
        held = self._claims.get(key)
        if held and held.until > now and held.seq not in (seq, replaces):
            return False
        self._claims.pop(key, None)
        self._claims[key] = Claim(seq, now + period)
        if len(self._claims) > MAX_KEYS:
            del self._claims[next(iter(self._claims))]
        return True

    def ends(self, key: str) -> float:
        claim = self._claims.get(_hashed(key))
        return claim.until if claim else 0

    def current(self, period: float, now: float) -> dict[str, Claim]:
        """Return the claims to store. A period that has been shortened applies to them too."""
        latest = now + period + LEAD
        self._claims = {
            key: claim if claim.until <= latest else Claim(claim.seq, latest)
            for key, claim in self._claims.items()
            if period and claim.until > now
        }
        return self._claims


def _hashed(key: str) -> str:
    """A key can be long, and made of a Secret's values."""
    return blake2b(key.encode(errors="replace"), digest_size=8).hexdigest()
