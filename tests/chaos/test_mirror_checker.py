"""The mirror's checker must fail on an early SYNCED and on a wrong table."""

import pytest

from tests.chaos.mirror_checker import Taken, differences, early_syncs

A, B = Taken("ADDED", "a", sync=7, sequence=1), Taken("ADDED", "b", sync=7, sequence=2)
SYNCED = Taken("SYNCED", "", sync=7, sequence=3, objects=2)
NEWCOMER = Taken("ADDED", "c", sync=7, sequence=4)
B_REFUSED = B._replace(accepted=False)


@pytest.mark.parametrize(
    "requests",
    [[A, B, SYNCED], [B_REFUSED, A, NEWCOMER, B, SYNCED], [A, B, SYNCED, B, SYNCED, NEWCOMER]],
    ids=["plain", "retried", "repeated"],
)
def test_a_synced_after_every_state_passes(requests):
    assert list(early_syncs(requests)) == []


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([A, SYNCED, B], "before the state of b"),
        ([A, B_REFUSED, SYNCED], "before the state of b"),
        ([A, NEWCOMER, SYNCED, B], "before the state of b"),
        ([A, SYNCED], "after only 1 of 2 objects"),
        ([B._replace(sync=6), A, SYNCED], "after only 1 of 2 objects"),
    ],
    ids=["overtaken", "refused", "hidden by a newcomer", "never sent", "sent in an older sync"],
)
def test_an_early_synced_fails(requests, words):
    assert list(early_syncs(requests)) == [f"SYNCED 7 came {words}"]


def test_each_wrong_row_is_named():
    table, listed = {"a": "1", "b": "2", "d": "5"}, {"b": "3", "c": "4", "d": "5"}
    assert list(differences(table, listed)) == [
        "a is in the table, and not in the list",
        "b has version 2 in the table, and 3 in the list",
        "c is in the list, and not in the table",
    ]
