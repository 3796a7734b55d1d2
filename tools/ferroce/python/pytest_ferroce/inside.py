# SPDX-License-Identifier: GPL-2.0
"""The pytest in the guest. It has the user's command line, but runs one test in silence."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
import warnings
from typing import Any

import pytest

from .exchange import Exchange, key_of

NAME = "ferroce-inside"
# The options that act on a whole session, which is the business of the pytest outside.
SESSION_OPTIONS = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "lf": False,
    "stepwise": False,
    "stepwise_skip": False,
    "cacheclear": False,
    "usepdb": False,
    "trace": False,
    "deselect": None,
    "pyargs": False,
    "log_file_mode": "a",
}
# Those that would write the session's results to pytest's cache.
CACHING_PLUGINS = ["lfplugin", "nfplugin"]
# How long before the time limit the test's stack and output are saved.
LAST_WORDS_SECONDS = 0.5


def take_over(config: pytest.Config, exchange: Exchange) -> None:
    for name, value in SESSION_OPTIONS.items():
        if hasattr(config.option, name):
            setattr(config.option, name, value)
    config.option.basetemp = str(exchange.temporary_folder)
    runner = OneTest(config, exchange)
    config.args = [runner.order.path]
    config.pluginmanager.register(runner, NAME)


def is_here(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin(NAME)


class OneTest:
    def __init__(self, config: pytest.Config, exchange: Exchange) -> None:
        self.config = config
        self.exchange = exchange
        self.order = exchange.read_order()

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        plugins = self.config.pluginmanager
        for name in CACHING_PLUGINS:
            if plugins.has_plugin(name):
                plugins.unregister(name=name)
        # Other plugins need a reporter, so it is replaced and not just removed.
        reporter = plugins.get_plugin("terminalreporter")
        if reporter is not None:
            plugins.unregister(reporter)
            nowhere = open(os.devnull, "w")  # noqa: SIM115
            self.config.add_cleanup(nowhere.close)
            plugins.register(type(reporter)(self.config, nowhere), "terminalreporter")

    def pytest_sessionstart(self) -> None:
        if self.order.deadline is not None:
            seconds = self.order.deadline - time.time() - LAST_WORDS_SECONDS
            timer = threading.Timer(seconds, self.send_last_words)
            timer.daemon = True
            timer.start()

    def send_last_words(self) -> None:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        stack = traceback.extract_stack(frame)
        in_test = [place for place, call in enumerate(stack) if call.filename == self.order.path]
        lines = traceback.format_list(stack[in_test[0] if in_test else 0 :])
        sections = [("Python's stack at the time limit", "".join(lines))]
        capture = self.config.pluginmanager.get_plugin("capturemanager")
        if capture is not None:
            output = capture.read_global_capture()
            sections += [("Captured stdout", output.out), ("Captured stderr", output.err)]
        self.exchange.send("sections", [section for section in sections if section[1]])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if key_of(item) == self.order.key][:1]
        if not items:
            self.exchange.send("problems", "it was not collected there; its id must not change")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.exchange.send("problems", report.longreprtext)

    def pytest_internalerror(self, excrepr: object) -> None:
        self.exchange.send("problems", str(excrepr))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        self.exchange.send("reports", data)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        # The pytest outside has collected the test too, and has had those warnings.
        if when == "runtest":
            warning: dict[str, Any] = {
                "text": f"{warning_message.category.__name__}: {warning_message.message}",
                "filename": warning_message.filename,
                "lineno": warning_message.lineno,
            }
            self.exchange.send("warnings", warning)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The reports tell how the test went. Any other status is then a finding of ferroce's."""
        session.exitstatus = pytest.ExitCode.OK
