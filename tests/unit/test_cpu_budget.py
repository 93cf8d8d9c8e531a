"""Costly work is judged by a clock that only it moves, so nothing here depends on speed."""

import asyncio
from types import SimpleNamespace

from kubecourier.cel import budget
from kubecourier.cel.budget import CpuBudget


async def test_a_namespaces_costly_triggers_take_turns_and_hold_up_no_other(monkeypatch):
    now, rests, gate = 0.0, [], asyncio.Event()

    async def rest(seconds):
        rests.append(round(seconds, 3))
        await gate.wait()

    async def work(trigger, seconds):
        def spend():
            nonlocal now
            now += seconds

        await trigger.run(spend)

    monkeypatch.setattr(budget, "time", SimpleNamespace(thread_time=lambda: now))
    monkeypatch.setattr(budget, "asyncio", SimpleNamespace(Lock=asyncio.Lock, sleep=rest))
    costly = [*(CpuBudget("shop") for _ in range(20)), CpuBudget("billing")]
    gate.set()
    for trigger in costly:
        await work(trigger, 0.025)
    gate.clear()
    rests.clear()

    waiting = asyncio.gather(*(work(trigger, 0.025) for trigger in costly))
    await asyncio.sleep(0)
    await work(CpuBudget("shop"), 0.001)
    assert rests == [0.225, 0.225]  # one for each namespace
    gate.set()
    await waiting
    assert len(rests) == len(costly)
