"""A short chaos run. `make chaos` is the long one, and with `--break` shows that it can fail."""

import inspect
from types import SimpleNamespace

import pytest

from tests.chaos import faults
from tests.chaos.breaks import BREAKS
from tests.chaos.run import Options, Run
from tests.chaos.scenarios import SCENARIOS


@pytest.mark.timeout(900)
async def test_a_short_run():
    run = Run(Options(seed=1, events=3000, faults=20))
    await run.perform()
    assert run.passed, run.report()
    assert run.verdict.counts["delivered"] > 1000


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_break_still_fits_the_product(name):
    for owner, method in BREAKS[name]().items():
        real = getattr(owner, method.__name__)
        assert list(inspect.signature(method).parameters) == list(
            inspect.signature(real).parameters
        )
        assert inspect.iscoroutinefunction(method) == inspect.iscoroutinefunction(real)


def planned(**options):
    stage = SimpleNamespace(options=Options(**options), bridges=[1, 2, 3], relays=[1, 2, 3])
    plan = faults.schedule(stage)
    return [(target, strike.name, strike.at) for target in plan for strike in plan[target]]


def test_the_seed_decides_the_faults():
    assert planned(seed=1) == planned(seed=1) != planned(seed=2)


def test_no_seed_leaves_a_fault_out_of_a_full_run():
    plans = [planned(seed=seed) for seed in range(50)]
    assert {len(plan) for plan in plans} == {200}
    assert len({frozenset(strike[:2] for strike in plan) for plan in plans}) == 1
