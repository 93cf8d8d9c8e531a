"""The faults. Each strikes, lasts a while, and heals what it broke.

Faults of one target follow one another, and those of different targets overlap.
"""

import asyncio
import random
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from kubecourier.sandbox.router import ROUTE_MISS
from kubecourier.sandbox.web import Answer
from tests.chaos.checker import TIMEOUT
from tests.chaos.stage import PATIENCE
from tests.harness.api_proxy import error_event, status_answer
from tests.support import eventually

# Long enough for a client to give up on NATS, and for replicas to give up on one another.
LONG = (7.0, 9.0)
BRIEF = (0.1, 1.5)
STALL = Answer(delay=TIMEOUT + 1, hang_up=True)


async def last(chance, span=BRIEF):
    await asyncio.sleep(chance.uniform(*span))


async def hope(condition, seconds):
    """Waits for what makes a fault more telling. It need not come: other faults go on meanwhile."""
    with suppress(AssertionError):
        await eventually(condition, seconds, interval=0.01)


@contextmanager
def silenced(links, *, new_too=False):
    """What was held back arrives afterwards, however stale it is by then."""
    for link in links:
        link.silence(new_too=new_too)
    try:
        yield
    finally:
        for link in links:
            link.resume()


# Bridges and relays


async def kill(stage, chance, replicas, span=(0, 0.3)):
    replica = _one(stage, chance, replicas)
    await replica.kill()
    await last(chance, span)
    await replica.start()


async def terminate(stage, chance, replicas):
    replica = _one(stage, chance, replicas)
    await replica.stop()
    await replica.start()


async def freeze(stage, chance, replicas, span=(0.3, 3)):
    async with _one(stage, chance, replicas).frozen():
        await last(chance, span)


async def cut_from_nats(stage, chance, replicas):
    for link in _one(stage, chance, replicas).nats_links:
        link.cut()


async def silence_nats(stage, chance, replicas, span=(0.3, 3)):
    with silenced(_one(stage, chance, replicas).nats_links, new_too=chance.random() < 0.5):
        await last(chance, span)


async def join(stage, chance, replicas):
    spare = replicas[-1]
    await spare.start()
    await last(chance, (1, 4))
    await (spare.stop() if chance.random() < 0.7 else spare.kill())


async def roll(stage, chance, replicas):
    """As a Deployment does it: one more starts before the first stops."""
    *regulars, spare = replicas
    await spare.start()
    for replica in regulars:
        await replica.stop()
        await replica.start()
    await spare.stop()


def _one(stage, chance, replicas):
    replica = chance.choice(replicas[:-1])
    stage.note(f"  that is {replica.name}")
    return replica


# NATS. In a cluster, one node at a time: the guarantees need it to keep what it confirmed.


async def kill_nats(stage, chance):
    node = _node(stage, chance)
    await node.kill()
    await last(chance)
    await node.start()


async def freeze_nats(stage, chance, span=BRIEF):
    node = _node(stage, chance)
    old = (await node.monitor("varz"))["version"].startswith("2.9.")
    node.freeze()
    await last(chance, span)
    if old and span is LONG and len(stage.nats_nodes) > 1:
        # On 2.9 a leader that wakes after an election keeps records that the others never had.
        stage.note("  and it is killed, not woken")
        await node.kill()
        await node.start()
    node.thaw()
    await node.wait_until(node.ready, PATIENCE)


async def roll_nats(stage, chance):
    for node in stage.nats_nodes:
        await node.restart()


def _node(stage, chance):
    node = chance.choice(stage.nats_nodes)
    stage.note(f"  that is {node.name}")
    return node


# The API server


async def restart_api(stage, chance):
    async with _gap(stage, chance):
        await stage.control_plane.restart_apiserver()


async def expire_history(stage, chance):
    async with _gap(stage, chance):
        stage.tap.expire(stage.writers.version, as_status=chance.random() < 0.5)


@asynccontextmanager
async def _gap(stage, chance):
    """The bridges miss the last writes before the block, which must take the history away.

    What is merged tests little, so the gap holds only those writes, however slow the bridges are.
    """
    tap, now = stage.tap, time.monotonic()
    await hope(lambda: tap.last_change > now, 30)
    async with AsyncExitStack() as pause:
        with silenced(api_links(stage), new_too=True):
            await last(chance, (0.3, 1))
            await pause.enter_async_context(stage.writers.paused())
            yield
            cut_api_links(stage)
        lists = len(stage.history.relists)
        await hope(lambda: len(stage.history.relists) > lists, 30)


async def refuse_api(stage, chance, answer, watches_only=False):
    rule = stage.tap.inject(lambda got: got.is_watch or not watches_only, answer, times=None)
    stage.tap.cut()
    await last(chance)
    rule.remove()


async def silence_api(stage, chance, span=(0.3, 3)):
    with silenced(api_links(stage)):
        await last(chance, span)


async def cut_api(stage, chance):
    cut_api_links(stage)


def cut_api_links(stage):
    for link in api_links(stage):
        link.cut()


def api_links(stage):
    return [bridge.api_link for bridge in stage.bridges]


# The function


async def misbehave(stage, chance, answer, shares=(0.1, 0.5, 1), span=(0.1, 0.8)):
    stage.function.answer, stage.function.share = answer, chance.choice(shares)
    await last(chance, span)
    stage.function.share = 0


async def function_down(stage, chance):
    for relay in stage.relays:
        await relay.door.stop()
    await last(chance)
    for relay in stage.relays:
        await relay.door.start()


# The schedule


class Strike(NamedTuple):
    at: float  # the share of the events that must have been written first
    name: str
    fault: object


def _replica_faults(replicas):
    several = len(replicas) > 2
    faults = {
        "SIGKILL": (7, kill),
        "SIGTERM": (3, terminate),
        "freeze": (3, freeze),
        "cut from NATS": (3, cut_from_nats),
        "silent NATS connection": (2, silence_nats),
        "long silent NATS connection": (1, partial(silence_nats, span=LONG)),
        "long freeze": (1 + several, partial(freeze, span=LONG)),
        "SIGKILL for long": (1 * several, partial(kill, span=LONG)),
        "join": (2 * several, join),
        "rolling restart": (1 * several, roll),
    }
    return {name: (n, partial(fault, replicas=replicas)) for name, (n, fault) in faults.items()}


def _catalogue(stage):
    """For each target its share of the faults, and for each fault its weight."""
    later = {"Retry-After": "1"}
    nats = {
        "SIGKILL": (6, kill_nats),
        "freeze": (4, freeze_nats),
        "long freeze": (1, partial(freeze_nats, span=LONG)),
        "rolling restart": (1, roll_nats),
    }
    api = {
        "restart": (2, restart_api),
        "expired history": (4, expire_history),
        "429": (8, partial(refuse_api, answer=status_answer(429, retry_after=1))),
        "503": (4, partial(refuse_api, answer=status_answer(503))),
        "500 in the watch": (4, partial(refuse_api, answer=error_event(500), watches_only=True)),
        "silent connections": (6, silence_api),
        "long silent connections": (1, partial(silence_api, span=(9, 11))),
        "cut connections": (11, cut_api),
    }
    function = {
        "500": (4, partial(misbehave, answer=Answer(500))),
        "429": (2, partial(misbehave, answer=Answer(429, later))),
        "503": (2, partial(misbehave, answer=Answer(503))),
        "no route": (1, partial(misbehave, answer=ROUTE_MISS)),
        "slow": (4, partial(misbehave, answer=Answer(delay=0.2), span=(0.5, 2))),
        "slower than the timeout": (1, partial(misbehave, answer=STALL, shares=[0.03])),
        "broken connections": (3, partial(misbehave, answer=Answer(hang_up=True))),
        "down": (2, function_down),
    }
    return {
        "bridge": (0.17, _replica_faults(stage.bridges)),
        "relay": (0.15, _replica_faults(stage.relays)),
        "NATS": (0.08, nats),
        "API server": (0.20, api),
        "function": (0.40, function),
    }


def _deal(chance, weights, count):
    """Draws in proportion to the weights, so that no seed leaves a rare fault out of a full run."""
    deck = [name for name, weight in weights.items() for _ in range(weight)]
    offset = chance.random()
    hand = [deck[int((place + offset) * len(deck) / count)] for place in range(count)]
    chance.shuffle(hand)
    return hand


def schedule(stage):
    """The strikes on each target, which the seed and the options alone decide."""
    chance = random.Random(f"{stage.options.seed} schedule")
    catalogue = _catalogue(stage)
    shares = {target: round(100 * share) for target, (share, _) in catalogue.items()}
    targets = _deal(chance, shares, stage.options.faults)
    plan = {}
    for target, (_, faults) in catalogue.items():
        weights = {name: weight for name, (weight, _) in faults.items()}
        names = _deal(chance, weights, targets.count(target))
        plan[target] = [
            Strike(0.95 * (place + chance.random()) / len(names), name, faults[name][1])
            for place, name in enumerate(names)
        ]
    return plan


async def strike(stage, target, strikes, struck):
    """Runs one target's faults, in step with the writers, and calls `struck` after each."""
    for number, (at, name, fault) in enumerate(strikes):
        chance = random.Random(f"{stage.options.seed} {target} {number}")
        due = at * stage.options.events
        await eventually(lambda due=due: stage.writers.due >= due, timeout=float("inf"))
        if target == "relay":
            await _await_call(stage.function)
        stage.note(f"{target}: {name}")
        await fault(stage, chance)
        stage.note(f"{target}: {name} is over")
        struck()
        await last(chance, (0.3, 0.8))


async def _await_call(function):
    """A fault that finds the relay idle shows little, so give it a moment to get back to work."""
    since = time.monotonic()
    await hope(lambda: function.last_call > since, 4)
