"""docs/python.md lists exactly the names that the package exports."""

import re
from pathlib import Path

import pytest

import kubecourier

PAGE = (Path(__file__).parent.parent / "docs" / "python.md").read_text()
LISTED = re.findall(r"^\| `kubecourier\.(\w+)` \|", PAGE, re.MULTILINE)
# Programs rely on these, so none may ever leave the package or the page.
FIRST_RELEASE = {
    "BrokerError",
    "Event",
    "EventType",
    "NatsOptions",
    "NotStored",
    "UnknownTrigger",
    "subscribe",
}


def test_the_page_lists_what_the_package_exports():
    assert sorted(LISTED) == sorted(kubecourier.__all__)


def test_the_names_of_the_first_release_are_still_public():
    assert FIRST_RELEASE - set(LISTED) == set()


@pytest.mark.parametrize("name", LISTED)
def test_a_listed_name_imports(name):
    assert getattr(kubecourier, name).__name__ == name
