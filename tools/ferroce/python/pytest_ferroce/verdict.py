# SPDX-License-Identifier: GPL-2.0
"""What the file of `ferroce run --report` means for a test."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pytest


@dataclass
class Verdict:
    document: dict[str, Any]

    def describe(self, output: str) -> str:
        """Why the guest's pytest has not come to its end."""
        ending = self.document["ending"]
        if ending["how"] == "timed_out":
            cause = "the test has not ended within its timeout"
        elif "cause" in ending:
            cause = ending["cause"]
        elif "signal" in ending:
            cause = f"pytest was ended in the guest by signal {ending['signal']}"
        else:
            cause = f"pytest has ended early in the guest, with status {ending['status']}\n{output}"
        return "\n".join([cause, *self.texts(self.document["events"])])

    def apply(self, item: pytest.Item, reports: list[pytest.TestReport]) -> None:
        """Adds the events to a test that has ended, and fails it if the run has failed."""
        main = reports[-2]
        events = self.document["events"]
        has_failed = self.document["status"] != 0
        # An xfail with strict=True has failed only for having passed.
        is_unexpected_pass = main.failed and str(main.longrepr).startswith("[XPASS(strict)]")
        if has_failed and (main.passed or is_unexpected_pass):
            main.longrepr = "\n".join(self.failures())
            events = [event for event in events if event["rule"] is None]
            if is_unexpected_pass:
                main.wasxfail = xfail_reason(item)
            main.outcome = "skipped" if hasattr(main, "wasxfail") else "failed"
        if events:
            main.sections.append(("ferroce", "\n".join(self.texts(events))))

    def failures(self) -> list[str]:
        """Why a run has failed in which the test itself has passed."""
        failures = self.texts([event for event in self.document["events"] if event["rule"]])
        if failures:
            return failures
        if self.document["ending"]["how"] != "exited":
            return [self.describe("")]
        for fault in self.document["faults"]:
            if fault["fired"] == 0:
                failures.append(f"the fault '{fault['rule']}' has never fired")
        if not any(device["sent_packets"] for device in self.document["traffic"]):
            failures.append("no RoCE packet has been sent")
        return failures or [f"ferroce run has ended with status {self.document['status']}"]

    @staticmethod
    def texts(events: list[dict[str, Any]]) -> list[str]:
        return [event["text"] for event in events]


def xfail_reason(item: pytest.Item) -> str:
    marker = item.get_closest_marker("xfail")
    return str(marker.kwargs.get("reason", "")) if marker else ""
