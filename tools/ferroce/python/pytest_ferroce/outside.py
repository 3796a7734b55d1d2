# SPDX-License-Identifier: GPL-2.0
"""Runs a marked test in a guest, and gives its reports to pytest as if it had run here."""

from __future__ import annotations

import importlib.metadata
import json
import subprocess
import sys
import time
import warnings
from typing import Literal

import pytest

from .exchange import Exchange, Order, key_of
from .options import BadMarkerError, arguments_for, keywords_of
from .verdict import Verdict

Phase = Literal["setup", "call", "teardown"]


def run_in_guest(item: pytest.Item, next_item: pytest.Item | None) -> None:
    hooks = item.ihook
    hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    try:
        reports = reports_of(item)
    except BadMarkerError as error:
        reports = [new_report(item, "setup", str(error))]
    if reports[-1].when != "teardown":
        reports.append(new_report(item, "teardown"))

    # The tests before this one may have left fixtures here that the next has no use for.
    setup_state = item.session._setupstate
    leaving = pytest.CallInfo.from_call(lambda: setup_state.teardown_exact(next_item), "teardown")
    if leaving.excinfo is not None:
        reports[-1] = pytest.TestReport.from_item_and_call(item, leaving)

    for report in reports:
        hooks.pytest_runtest_logreport(report=report)
    hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def reports_of(item: pytest.Item) -> list[pytest.TestReport]:
    config = item.config
    temporary_folders: pytest.TempPathFactory = config._tmp_path_factory  # type: ignore[attr-defined]
    exchange = Exchange(temporary_folders.mktemp("ferroce"))
    output = run_command(item, exchange)
    document = exchange.run_report.read_text() if exchange.run_report.exists() else ""
    if not document:
        return [new_report(item, "setup", f"the guest has not started:\n{output}")]

    reports = []
    for data in exchange.receive("reports"):
        reports.append(restore_report(item, data))
    verdict = Verdict(json.loads(document))
    if not reports or reports[-1].when != "teardown":
        problems = [*exchange.receive("problems"), verdict.describe(output)]
        reports.append(new_report(item, phase_after(reports), "\n".join(problems)))
        for sections in exchange.receive("sections"):
            reports[-1].sections += [(title, text) for title, text in sections]
    else:
        verdict.apply(item, reports)
    repeat_warnings(item, exchange)
    return reports


def run_command(item: pytest.Item, exchange: Exchange) -> str:
    """Returns what was printed outside pytest's capture. It is only ever shown."""
    config = item.config
    keywords = keywords_of(item)
    timeout = keywords.get("timeout")
    deadline = time.time() + timeout if timeout else None
    exchange.write_order(Order(str(item.path), key_of(item), deadline))
    command = [
        find_command(),
        "run",
        *arguments_for(keywords),
        f"--report={exchange.run_report}",
        f"--write={exchange.folder}",
        "--",
        sys.executable,
        "-m",
        "pytest",
        *map(str, config.invocation_params.args),
    ]
    is_captured = config.getoption("capture") != "no"
    run = subprocess.run(
        command,
        cwd=config.invocation_params.dir,
        env=exchange.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if is_captured else None,
        stderr=subprocess.STDOUT if is_captured else None,
        errors="replace",
    )
    return run.stdout or ""


def find_command() -> str:
    """The one of this wheel, which need not be on the PATH."""
    for file in importlib.metadata.files("ferroce") or []:
        if file.parts[-2:] == ("bin", "ferroce"):
            return str(file.locate())
    raise BadMarkerError("the package ferroce has no command: install its wheel again")


def restore_report(item: pytest.Item, data: object) -> pytest.TestReport:
    config = item.config
    report: pytest.TestReport = config.hook.pytest_report_from_serializable(
        config=config, data=data
    )
    report.nodeid = item.nodeid
    # JSON has no tuples, and pytest knows a skip's reason by that type.
    report.location = item.location
    report.sections = [(title, text) for title, text in report.sections]
    if isinstance(report.longrepr, list):
        report.longrepr = tuple(report.longrepr)
    return report


def phase_after(reports: list[pytest.TestReport]) -> Phase:
    if not reports:
        return "setup"
    if reports[-1].when == "setup" and reports[-1].passed:
        return "call"
    return "teardown"


def new_report(item: pytest.Item, phase: Phase, failure: str | None = None) -> pytest.TestReport:
    keywords = dict.fromkeys(item.keywords, 1)
    outcome: Literal["passed", "failed"] = "passed" if failure is None else "failed"
    return pytest.TestReport(item.nodeid, item.location, keywords, outcome, failure, phase)


def repeat_warnings(item: pytest.Item, exchange: Exchange) -> None:
    """Their own classes may not exist here, and the guest has applied the filters already."""
    for warning in exchange.receive("warnings"):
        message = warnings.WarningMessage(
            UserWarning(warning["text"]), UserWarning, warning["filename"], warning["lineno"]
        )
        arguments = {
            "warning_message": message,
            "when": "runtest",
            "nodeid": item.nodeid,
            "location": None,
        }
        item.ihook.pytest_warning_recorded.call_historic(kwargs=arguments)
