# SPDX-License-Identifier: GPL-2.0
"""What the fixture `ferroce` gives a test."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Sequence
from typing import Any, Union

import pytest

Command = Sequence[Union[str, "os.PathLike[str]"]]

# A test may give a program an environment without the PATH that leads here.
GUEST_PROGRAMS = "/run/ferroce/bin"
PAUSE_SECONDS = 0.02
# How long a program may take to end in good order after the test.
GRACE_SECONDS = 2


class Hosts:
    """The test itself runs on host a."""

    def __init__(self) -> None:
        self._programs: list[subprocess.Popen[Any]] = []

    def start(
        self,
        host: str,
        command: Command,
        *,
        listens_on: int | None = None,
        patience: float = 60,
        **popen_arguments: Any,
    ) -> subprocess.Popen[Any]:
        """Starts a program, and waits until it listens on that port, by TCP or rdma_cm."""
        program = subprocess.Popen(on(host, command), **popen_arguments)
        self._programs.append(program)
        if listens_on is not None:
            self.wait_for_listener(host, listens_on, patience=patience, program=program)
        return program

    def run(
        self, host: str, command: Command, **run_arguments: Any
    ) -> subprocess.CompletedProcess[Any]:
        """As `subprocess.run`, but `check` is true by default."""
        return subprocess.run(on(host, command), **{"check": True, **run_arguments})

    def wait_for_listener(
        self,
        host: str,
        port: int,
        *,
        patience: float = 60,
        program: subprocess.Popen[Any] | None = None,
    ) -> None:
        """Fails the test after `patience` seconds, or at once if `program` fails."""
        __tracebackhide__ = True
        deadline = time.monotonic() + patience
        while not is_listening(host, port):
            if program is not None and program.poll():
                pytest.fail(f"it has ended with status {program.returncode} before it listened")
            if time.monotonic() > deadline:
                pytest.fail(f"nothing listens on port {port} of host {host} after {patience} s")
            time.sleep(PAUSE_SECONDS)

    def end_programs(self) -> None:
        for program in self._programs:
            program.terminate()
        for program in self._programs:
            try:
                program.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                program.kill()
                program.wait()


def on(host: str, command: Command) -> Command:
    if isinstance(command, str):
        raise TypeError(f"a command is a list of words, as in {command.split()}")
    return [f"{GUEST_PROGRAMS}/on", host, *command]


def is_listening(host: str, port: int) -> bool:
    probe = subprocess.run([f"{GUEST_PROGRAMS}/is_listening", host, str(port)])
    # Any other status is for a mistake, such as an unknown host.
    if probe.returncode not in (0, 1):
        probe.check_returncode()
    return probe.returncode == 0
