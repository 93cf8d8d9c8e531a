"""Kubernetes' quantities, such as `500m` and `2Gi`, as CEL functions see them.

The CEL library cannot hold a value of a type that is defined in Python. So a quantity is a map
with one key, whose value is the amount in billionths. Equal amounts thus compare equal with `==`.
"""

import math
import re
from fractions import Fraction
from typing import TypeAlias

Quantity: TypeAlias = dict[str, str]

# The evaluator recognises these errors by their text.
NOT_A_QUANTITY = "not a quantity"
NOT_AN_INTEGER = "not a whole quantity"

_KEY = "quantityNanos"
_NANOS = 10**9
_MAX_INT = 2**63 - 1
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
# The limits on digits keep the arithmetic cheap.
_SYNTAX = re.compile(
    r"(?P<number>[+-]?(?:[0-9]{1,100}(?:\.[0-9]{0,100})?|\.[0-9]{1,100}))"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,2})|(?P<suffix>[KMGTPE]i|[numkMGTPE]?))"
)


def is_quantity(text: str) -> bool:
    return _SYNTAX.fullmatch(text) is not None


def parse(text: str) -> Quantity:
    found = _SYNTAX.fullmatch(text)
    if found is None:
        raise ValueError(NOT_A_QUANTITY)
    number, suffix = Fraction(found["number"]), found["suffix"]
    if suffix in _BINARY:
        # Kubernetes caps an amount with a binary suffix at the largest 64-bit integer.
        size = min(abs(number) * 2 ** _BINARY[suffix], Fraction(_MAX_INT))
    else:
        exponent = int(found["exponent"]) if found["exponent"] else _DECIMAL[suffix]
        size = abs(number) * Fraction(10) ** exponent
    nanos = math.ceil(size * _NANOS)  # Kubernetes rounds away from zero
    return {_KEY: str(-nanos if number < 0 else nanos)}


def compare(left: Quantity, right: Quantity | int) -> int:
    difference = _nanos(left) - _nanos(right)
    if difference == 0:
        return 0
    return 1 if difference > 0 else -1


def is_greater(left: Quantity, right: Quantity) -> bool:
    return compare(left, right) > 0


def is_less(left: Quantity, right: Quantity) -> bool:
    return compare(left, right) < 0


def sign(quantity: Quantity) -> int:
    return compare(quantity, 0)


def add(left: Quantity, right: Quantity | int) -> Quantity:
    return {_KEY: str(_nanos(left) + _nanos(right))}


def subtract(left: Quantity, right: Quantity | int) -> Quantity:
    return {_KEY: str(_nanos(left) - _nanos(right))}


def is_integer(quantity: Quantity) -> bool:
    whole, fraction = divmod(_nanos(quantity), _NANOS)
    return fraction == 0 and -_MAX_INT - 1 <= whole <= _MAX_INT


def as_integer(quantity: Quantity) -> int:
    if not is_integer(quantity):
        raise ValueError(NOT_AN_INTEGER)
    return _nanos(quantity) // _NANOS


def as_float(quantity: Quantity) -> float:
    return _nanos(quantity) / _NANOS


def _nanos(value: Quantity | int) -> int:
    if isinstance(value, int):
        return value * _NANOS
    if _KEY not in value:
        raise ValueError(NOT_A_QUANTITY)
    return int(value[_KEY])
