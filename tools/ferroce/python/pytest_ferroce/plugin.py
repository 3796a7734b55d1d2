# SPDX-License-Identifier: GPL-2.0
"""The hooks and the fixture that pytest loads.

A marked test is run by a second pytest, in a guest. That one is `inside`, and sends its reports to
the first, which is `outside`, through the files of an `Exchange`.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator

import pytest

from . import inside, outside
from .exchange import Exchange
from .hosts import Hosts
from .options import MARKER


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, None, None]:
    """It is a wrapper so that it comes before pytest-xdist has read its options."""
    exchange = Exchange.from_environment()
    if exchange is not None:
        inside.take_over(config, exchange)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(hosts=2, strict=False, faults=[], like=None, timeout=None, ...): run the test "
        "on RDMA hosts of its own. Each keyword is an option of `ferroce run`.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if inside.is_here(item.config) or item.get_closest_marker(MARKER) is None:
        return None
    outside.run_in_guest(item, nextitem)
    return True


@pytest.fixture
def ferroce(request: pytest.FixtureRequest) -> Iterator[Hosts]:
    """Starts programs on the hosts of a marked test, and ends them with it."""
    if not inside.is_here(request.config):
        pytest.fail(f"the fixture 'ferroce' needs @pytest.mark.{MARKER} on its test", pytrace=False)
    hosts = Hosts()
    yield hosts
    hosts.end_programs()
