"""The parts of the harness on which a test could rely in vain, without failing."""

import subprocess
from pathlib import Path

import pytest

from tests.harness.checkout import command_for

ROOT = Path(__file__).parents[2]


def test_another_checkout_wins_over_the_working_directory(tmp_path):
    package = tmp_path / "kubecourier"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("print('the other one')")
    assert subprocess.check_output(command_for(tmp_path), cwd=ROOT, text=True) == "the other one\n"


def test_a_folder_that_is_no_checkout_is_refused(tmp_path):
    with pytest.raises(pytest.UsageError, match="is not a checkout"):
        command_for(tmp_path)


async def test_triggers_of_both_kinds_on_a_nats_cluster(own_courier, nats_cluster, objects):
    courier = await own_courier("--stream-replicas", "3", nats=nats_cluster)
    selector = {"app": "web"}
    fissions = await courier.watch(objects, "fissions", selector=selector)
    ours = await courier.watch(objects, "ours", kind="WatchTrigger", selector=selector)
    await objects.create("a", app="web")
    await objects.edit("a")
    for trigger in (fissions, ours):
        await trigger.got_everything()
        assert (await trigger.log()).replicas == 3
