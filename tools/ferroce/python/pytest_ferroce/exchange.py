# SPDX-License-Identifier: GPL-2.0
"""The folder through which the pytest outside and the one in the guest talk."""

from __future__ import annotations

import json
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytest

VARIABLE = "FERROCE_PYTEST_EXCHANGE"


@dataclass
class Order:
    """The test that the guest is to run."""

    path: str
    key: str
    # By the wall clock, which the guest shares.
    deadline: float | None


def key_of(item: pytest.Item) -> str:
    """Unlike a test's own id, this is the same with and without pytest-xdist's groups."""
    parent = item.parent.nodeid if item.parent else ""
    return f"{parent}::{item.name}"


@dataclass
class Exchange:
    folder: Path

    @classmethod
    def from_environment(cls) -> Exchange | None:
        """It is taken out, so that a pytest which the test starts is not taken for the guest's."""
        folder = os.environ.pop(VARIABLE, None)
        return None if folder is None else cls(Path(folder))

    def environment(self) -> dict[str, str]:
        # pytest-cov outside adds up the files whose names extend that of its own.
        coverage = f"{os.environ.get('COVERAGE_FILE', '.coverage')}.{uuid.uuid4().hex}"
        return {**os.environ, VARIABLE: str(self.folder), "COVERAGE_FILE": coverage}

    @property
    def run_report(self) -> Path:
        """The file of `ferroce run --report`."""
        return self.folder / "run.json"

    @property
    def temporary_folder(self) -> Path:
        """Where the test's `tmp_path` is."""
        return self.folder / "tmp"

    def write_order(self, order: Order) -> None:
        (self.folder / "order.json").write_text(json.dumps(asdict(order)))

    def read_order(self) -> Order:
        return Order(**json.loads((self.folder / "order.json").read_text()))

    def send(self, kind: str, message: Any) -> None:
        """Each is written at once, since the guest may be stopped at any time."""
        with (self.folder / f"{kind}.jsonl").open("a") as file:
            file.write(json.dumps(message, default=repr) + "\n")

    def receive(self, kind: str) -> list[Any]:
        path = self.folder / f"{kind}.jsonl"
        if not path.exists():
            return []
        # What follows the last line end has been cut short.
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]]
