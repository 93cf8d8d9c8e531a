"""The checker of `while` triggers, on histories small enough to judge by eye.

The notation is that of test_checker.py. The condition holds for port 1, and not for port 9999.
"""

from dataclasses import replace

import pytest

from tests.chaos import evidence
from tests.chaos.checker import check
from tests.chaos.test_checker import history
from tests.chaos.triggers import TRIGGERS

# Writes are a second apart, so a state must outlast one further write to count.
TIMED = replace(TRIGGERS["while-for"], hold_for=1.5, keep_for=1.5)


def faults(trigger, written, received, **keywords):
    verdict = check(history(trigger.name, written, received, **keywords), [trigger])
    return " ".join(sorted({violation.kind for violation in verdict.violations}))


@pytest.mark.parametrize(
    ("written", "received", "outcome"),
    [
        ("9999 1 2 9999 1 x", "A2 M3 D3u A5 D5", ""),
        ("1 9999", "A1! A1 D2u D2u", ""),
        ("1 9999", "A1", "lost"),
        ("1 x", "A1", "lost"),
        ("1 9999", "A1 D1u!", "lost"),
        ("1 9999", "", "lost"),
        ("1 2", "A1", "lost"),
        ("1 9999 1", "A1 M3", "lost"),
        ("1 9999 1", "A1 A3", "unpaired"),
        ("1 x 1", "A1 M3", "unpaired"),
        ("9999 x", "D1", "unpaired"),
        ("1 9999", "A1 D1u D1u+", "unpaired"),
        ("9999 x", "A1 D1", "invented"),
        ("1 9999", "A1 M2 D2u", "invented"),
        ("1 9999", "A1 D1", "invented"),
        ("1 2", "A1 D1u A2", "invented"),
    ],
)
def test_without_timers(written, received, outcome):
    assert faults(TRIGGERS["while"], written, received) == outcome


@pytest.mark.parametrize(
    ("written", "received", "times", "outcome"),
    [
        ("1", "A1", [2.5], ""),
        ("1", "A1", [2.4], "early"),
        ("1", "", [], "lost"),
        ("1 2", "A2", [2.5], ""),
        ("1 9999 1", "A3", [4.4], "early"),
        ("1 -1 1", "A3", [4.4], "early"),
        ("1 x 1", "A3", [4.4], "early"),
        ("1 9999", "", [], ""),
        ("1 9999", "A1 M2 D2u", [10, 11, 12], "early"),
        ("1 1 9999", "A2 M3 D3u", [2.5, 3, 4.5], ""),
        ("1 1 9999", "A2 M3 D3u", [2.5, 3, 4.4], "early"),
        ("1 1 9999", "A2 M3", [2.5, 3], "lost"),
        ("1 1 9999 1", "A2 M3 M4", [2.5, 3, 4], ""),
        ("1 1 9999 1", "A2 M3 D3u A4", [10, 11, 12, 13], "early"),
        ("1 1 -1", "A2 D2u", [2.5, 3.1], ""),
        ("1 1 x", "A2 D2", [2.5, 3.1], ""),
        ("1 1 9999 x", "A2 M3 D3u", [2.5, 3, 3.1], "early"),
    ],
)
def test_with_timers(written, received, times, outcome):
    assert faults(TIMED, written, received, times=times) == outcome


def test_states_inside_a_gap_do_not_count():
    assert faults(TIMED, "1 9999 1", "A3", times=[3.1], gaps=[(15, 35)]) == ""
    assert faults(TIMED, "1 9999 1", "A3", times=[3.1], gaps=[(25, 35)]) == "early"
    assert faults(TRIGGERS["while"], "1 9999 1", "A1 M3*", gaps=[(15, 35)]) == ""


def test_a_gap_does_not_excuse_an_open_added():
    assert faults(TRIGGERS["while"], "1 2 9999", "A1", gaps=[(15, 35)]) == "lost"


def test_an_unpaired_event_fails_the_run_and_is_shown():
    verdict = check(history("while", "1 9999 1", "A1 A3"), [TRIGGERS["while"]])
    assert verdict.failures(1) == ["1 unpaired"]
    assert next(evidence.smallest(verdict, start=0)) == (
        "unpaired: trigger while, object a: ADDED step 3 came with no DELETED since step 1"
    )
