"""The checker, on histories small enough to judge by eye."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.chaos import evidence
from tests.chaos.checker import TIMEOUT, check
from tests.chaos.history import Call, Event, Fault, Freeze, History, Relist, State, Write
from tests.chaos.stage import ROOT
from tests.chaos.triggers import TRIGGERS

TYPES = {"A": "ADDED", "M": "MODIFIED", "D": "DELETED"}


def history(trigger, written, received, *, gaps=(), freezes=(), times=None):
    """Step n is written at second n, and has version 10n.

    A write is a port, with `-` if it is not selected, or `x` for a deletion. A call is like `M3`
    (MODIFIED to step 3), with `<2` for its oldObject, and then marks: `!` failed, `*` listed,
    `u` unselected, `b` from another relay, `+` under a second id. Calls come each second from
    second 10, unless `times` says when. A gap is the refused version and that of the list.
    """
    states, uid = [None], 0
    for step, word in enumerate(written.split(), 1):
        uid += word == "x"
        port = 0 if word == "x" else int(word)
        states.append(State(f"uid-{uid}", step, port > 0, abs(port), 0) if port else None)
    calls = []
    for place, word in enumerate(received.split()):
        type, step = TYPES[word[0]], int(word[1])
        old = states[int(word[3])] if "<" in word else None
        sequence = 10 * step + 5 * (type == "DELETED") + ("+" in word)
        arrived = times[place] if times else 10 + place
        call = Call(
            trigger=trigger,
            name="a",
            event=Event(type, states[step], old),
            version=10 * (step + (type == "DELETED" and "*" not in word)),
            id=f"id-{sequence}",
            log="log",
            sequence=sequence,
            listed="*" in word,
            unselected="u" in word,
            sender="b" if "b" in word else "a",
            arrived=arrived,
            ended=arrived + 0.01,
            status=500 if "!" in word else 200,
        )
        calls.append(call)
    selective = TRIGGERS[trigger].selective
    return History(
        writes={"a": [Write(10 * n, state, n, n + 0.01) for n, state in enumerate(states)][1:]},
        calls=calls,
        relists=[Relist("services", selective, until, frozenset([after])) for after, until in gaps],
        freezes=[Freeze("a", *span) for span in freezes],
    )


def judge(history):
    """What the verdict holds besides deliveries, such as `1 lost`."""
    verdict = check(history, [TRIGGERS[history.calls[0].trigger]])
    counts = verdict.counts.copy()
    counts.update(violation.kind for violation in verdict.violations)
    del counts["delivered"]
    return ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()) if count)


@pytest.mark.parametrize(
    ("trigger", "written", "received", "outcome"),
    [
        ("plain", "1 2 x 1", "A1 M2 D2 A4", ""),
        ("plain", "1 2 3", "A1 M2! M2 M2 M3", "1 repeats"),
        ("plain", "1 2 3", "A1 M3", "1 lost"),
        ("plain", "1 2 3", "A1 M2! M3", "1 lost"),
        ("plain", "1 2 x", "A1 M2", "1 lost"),
        ("plain", "1 2 3", "A1 M3*", "1 lost"),
        ("plain", "1 2", "A1 M2 M2+", "1 invented"),
        ("plain", "1 2", "A1 M2 A2+*", "1 invented"),
        ("plain", "1 2", "A1 M2 D2!", "1 invented"),
        ("plain", "1 2 3", "A1 M3 M2", "1 reordered"),
        ("plain", "1 2 3", "A1 M2 M3 M2!", "1 reordered"),
        ("plain", "1 x", "A1 D1u", "1 invented"),
        ("selected", "1 -1 -2 2", "A1 D1u A4", ""),
        ("selected", "1 -1 -2", "A1 D1u M3", "1 invented"),
        ("selected", "1 -1", "A1 D1", "1 invented"),
        ("selected", "1 -1 x", "A1 D1", ""),
        ("change", "1 2 x", "A1 M2<1 D2<2", ""),
        ("on-change", "1 1 2", "A1 M3<2", ""),
        ("on-change", "1 1 2", "A1 M3<1", "1 invented, 1 lost"),
        ("on-change", "1 1 2", "A1 M2<1 M3<2", "1 invented"),
        ("when", "5 3 4", "A1 M3", ""),
        ("when", "5 3 4", "A1", "1 lost"),
        ("latest-only", "1 2 3 4", "A1 M2<1! M4<3", "2 skipped"),
        ("latest-only", "1 2 3", "A1 M2<1", "1 lost"),
        ("latest-only", "1 2 x", "A1 D2<2", "1 lost"),
        ("latest-only", "1 2", "M2<1", "1 lost"),
    ],
)
def test_without_a_gap(trigger, written, received, outcome):
    assert judge(history(trigger, written, received)) == outcome


@pytest.mark.parametrize(
    ("trigger", "written", "received", "gaps", "outcome"),
    [
        ("plain", "1 2 3 4", "A1 M4*", [(15, 45)], "2 merged"),
        ("plain", "1 2 3 x", "A1 D1*", [(15, 45)], "2 merged"),
        ("plain", "1 2 x 1", "A1 D1* A4*", [(15, 45)], "1 merged"),
        ("plain", "1 x 1 x", "A1 D1", [(25, 45)], "2 merged"),
        ("plain", "1 2 3 4 5", "A1 M3* M5*", [(15, 35), (15, 55)], "2 merged"),
        ("selected", "1 -1 2", "A1 M3*", [(15, 35)], "1 merged"),
        ("on-change", "1 2 1 3", "A1 M4<3", [(15, 35)], "2 merged"),
        ("when", "5 1 2", "A1", [(15, 35)], "1 merged"),
        # The net change is due all the same.
        ("plain", "1 2 3", "A1", [(15, 35)], "1 lost, 1 merged"),
        ("plain", "1 2 x", "A1", [(15, 35)], "1 lost, 1 merged"),
        # What happened before the gap, or after it, cannot hide in it.
        ("plain", "1 2 3 4", "A1 M4*", [(25, 45)], "1 lost, 1 merged"),
        ("plain", "1 2 3 4", "A1 M4*", [(15, 35)], "1 lost, 1 merged"),
        # A watch brought step 4, so no list did.
        ("plain", "1 2 3 4", "A1 M4", [(15, 45)], "2 lost"),
        # The trigger had watched beyond the refused version, so that 410 was not its own.
        ("plain", "1 2 3 4", "A1 M2 M4*", [(15, 45)], "1 lost"),
    ],
)
def test_only_a_real_gap_excuses_a_merge(trigger, written, received, gaps, outcome):
    assert judge(history(trigger, written, received, gaps=gaps)) == outcome


@pytest.mark.parametrize("scope", [{"selective": True}, {"resource": "widgets"}])
def test_a_gap_in_another_scope_excuses_nothing(scope):
    found = history("plain", "1 2 3", "A1 M3*", gaps=[(15, 35)])
    found.relists = [replace(relist, **scope) for relist in found.relists]
    assert judge(found) == "1 lost"


@pytest.mark.parametrize(
    ("received", "times", "freeze", "outcome"),
    [
        ("A1 M2b M3b M4b M2", [5, 7, 8, 9, 10], (6, 10), "1 late, 1 repeats"),
        ("A1 M2b M3b M4b M2 M3", [5, 7, 8, 9, 10, 11], (6, 10), "1 late, 1 reordered, 2 repeats"),
        ("A1 M2b M3b M4b M2", [5, 7, 8, 9, 11 + TIMEOUT], (6, 10), "1 reordered, 1 repeats"),
        ("A1 M2b M3b M4b M2b", [5, 7, 8, 9, 10], (6, 10), "1 reordered, 1 repeats"),
        ("A1 M2b M3b M4b M2", [5, 7, 8, 9, 10], (11, 12), "1 reordered, 1 repeats"),
    ],
)
def test_a_freeze_excuses_one_late_request(received, times, freeze, outcome):
    assert judge(history("plain", "1 2 3 4", received, times=times, freezes=[freeze])) == outcome


@pytest.mark.parametrize(("running", "outcome"), [(1, "1 reordered"), (TIMEOUT + 1, "")])
def test_only_a_timeout_excuses_two_requests_at_once(running, outcome):
    found = history("plain", "1 2", "A1 M2", times=[5, 5.5])
    found.calls[0].ended = 5 + running
    assert judge(found) == outcome


@pytest.mark.parametrize(
    ("trigger", "written", "received", "times", "outcome"),
    [
        ("debounce", "1 2", "A1 M2", [1, 2.6], ""),
        ("debounce", "1 2", "A1 M2", [1, 2.1], "1 early"),
        ("debounce", "1 2 x", "A1 M2 D2", [1, 3.1, 3.2], ""),
        ("debounce", "1 2 3 4 5 6 7", "A1 M7", [1, 7.1], "5 skipped"),
        ("cooldown", "1 2 3 4", "A1 M4", [1.5, 4], "2 skipped"),
        ("cooldown", "1 2 3 4 5 6 7 8", "A1", [1.5], "1 lost, 6 skipped"),
        ("cooldown", "1 2", "A1 M2", [1, 2], "1 early"),
        ("cooldown", "1 2", "A1!", [1], "1 lost, 1 skipped"),
    ],
)
def test_the_times_of_debounce_and_cooldown(trigger, written, received, times, outcome):
    assert judge(history(trigger, written, received, times=times)) == outcome


@pytest.mark.parametrize("change", [{"id": "id-10"}, {"sequence": 10}, {"log": "another"}])
def test_an_identity_is_never_reused(change):
    found = history("plain", "1 2", "A1 M2")
    found.calls[1] = replace(found.calls[1], **change)
    assert judge(found) == "1 invented"


def test_a_log_in_the_wrong_order():
    found = history("plain", "1 2 3", "A1 M3 M2")
    found.calls[2].sequence = 40
    assert "reordered" in judge(found)


def test_a_damaged_body_is_not_the_event():
    found = history("plain", "1", "A1")
    found.calls[0].event = Event("ADDED", replace(found.calls[0].event.state, digest=1))
    assert judge(found) == "1 invented, 1 lost"


@pytest.mark.parametrize(
    ("forbidden", "outcome"), [(2.5, ""), (1.5, "1 invented"), (12, "1 invented")]
)
def test_only_a_refused_lookup_excuses_a_missing_unselected_mark(forbidden, outcome):
    found = history("selected", "1 -1", "A1 D1")
    found.forbidden = [forbidden]
    assert judge(found) == outcome


@pytest.mark.parametrize(
    ("received", "times", "faults", "seconds"),
    [
        ("A1 M2", [1, 42], [], 40),
        # The time of a fault does not count, and the time after it does.
        ("A1 M2", [1, 42], [(1.5, 39)], 3),
        ("A1 M2", [1, 42], [(1.5, 7)], 35),
        # Later faults do not restart the clock, nor excuse the time before them.
        ("A1 M2", [1, 42], [(1.5, 7), (20, 41)], 35),
        ("A1 M2", [1, 42], [(40, 41)], 38),
        # Neither a failed attempt nor a repeat is progress.
        ("A1 M2! M2", [1, 20, 42], [], 40),
        ("A1 A1 M2", [1, 20, 42], [], 40),
    ],
)
def test_the_length_of_a_stall(received, times, faults, seconds):
    found = history("plain", "1 2", received, times=times)
    found.faults = [Fault("freeze", *span) for span in faults]
    verdict = check(found, [TRIGGERS["plain"]])
    assert verdict.longest_stall.seconds == seconds
    assert verdict.failures(0) == (["a stall of more than 30 s"] if seconds > 30 else [])


def test_a_trigger_with_nothing_to_deliver_does_not_stall():
    found = history("on-change", "1 1 2", "A1 M3<2", times=[1, 102])
    found.writes["a"][2] = replace(found.writes["a"][2], began=100)
    found.faults = [Fault("freeze", 2, 3)]
    assert check(found, [TRIGGERS["on-change"]]).longest_stall.seconds == 2


def test_one_trigger_does_not_hide_the_stall_of_another():
    found = history("plain", "1 2", "A1 M2", times=[1, 42])
    found.calls += history("selected", "1 2", "A1 M2", times=[1, 22]).calls
    stall = check(found, [TRIGGERS["plain"], TRIGGERS["selected"]]).longest_stall
    assert (stall.trigger, stall.seconds) == ("plain", 40)


def test_a_gap_does_not_excuse_a_stall():
    found = history("plain", "1 2 3 4", "A1 M4*", gaps=[(15, 45)], times=[1, 3600])
    found.writes["a"][3] = replace(found.writes["a"][3], began=3599)
    assert check(found, [TRIGGERS["plain"]]).failures(1) == ["a stall of more than 30 s"]


@pytest.mark.parametrize(
    ("most_merged", "failures"),
    [(0.5, []), (0.05, ["more than 5% merged"]), (0, ["more than 0% merged"])],
)
def test_only_a_share_of_the_events_may_be_merged(most_merged, failures):
    found = history("plain", "1 2 3", "A1 M3*", gaps=[(15, 35)])
    assert check(found, [TRIGGERS["plain"]]).failures(most_merged) == failures


def test_the_evidence_is_the_first_fault_and_its_surroundings():
    found = history("plain", "1 2 3 4 5 6 7 8 9", "A1 M3 M4 M5 M6 M7 M9")
    lines = list(evidence.smallest(check(found, [TRIGGERS["plain"]]), start=0))
    assert lines[0] == "lost: trigger plain, object a: MODIFIED step 2 was never accepted"
    assert "step 4" in lines[-1]
    assert not any("step 5" in line for line in lines)


def test_the_checker_imports_nothing_of_the_product():
    code = "import sys, tests.chaos.checker, tests.chaos.triggers; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    ours = {name for name in modules if name.startswith("kubecourier.")}
    assert {name.split(".")[1] for name in ours} == {"sandbox"}
