# SPDX-License-Identifier: GPL-2.0
"""The same programs on the machine and under `ferroce run`. Prints a table's rows.

Usage: machine.py COMMAND ROUNDS
"""

import csv
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from statistics import median

from cases import OUTPUT

VALKEY = "/cache/valkey"
INPUT_MIB = 512


def output_of(command: list[str], stdin: int = subprocess.DEVNULL) -> str:
    return subprocess.run(
        command, stdin=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def cost(service: str, run: list[str]) -> float:
    return float(output_of([*run, f"{OUTPUT}/costs", service]))


def input_rate(run: list[str]) -> float:
    """dd times itself, so the guest's start is left out."""
    write = ["dd", "if=/dev/zero", "bs=1M", f"count={INPUT_MIB}", "status=none"]
    read = ["sh", "-c", "dd of=/dev/null bs=1M 2>&1"]
    with subprocess.Popen(write, stdout=subprocess.PIPE) as writer:
        assert writer.stdout
        report = output_of([*run, *read], stdin=writer.stdout.fileno())
    [(count, seconds)] = re.findall(r"(\d+) bytes .* copied, (\S+) s", report)
    assert int(count) == INPUT_MIB << 20
    return INPUT_MIB / float(seconds)


def valkey_rate(run: list[str]) -> float:
    """It uses RDMA between two hosts in the guest, and TCP on the machine's loopback."""
    server = f"{VALKEY}/valkey-server --save '' --protected-mode no --logfile /dev/null"
    client = f"{VALKEY}/valkey-benchmark --threads 2 -c 16 -n 200000 -t set --csv"
    if run:
        server = f"on b {server} --port 0 --rdma-port 6379 --rdma-bind 10.0.0.2"
        client = f"wait_for is_listening b 6379; {client} --rdma -h 10.0.0.2"
    else:
        client = f"until ss -Hltn | grep -q :6379; do sleep 0.1; done; {client}"
    script = f"{server} & {client}; kill $!; wait"
    [result] = csv.DictReader(output_of([*run, "sh", "-ec", script]).splitlines())
    return float(result["rps"]) / 1000


# Each function takes the words that come before its program.
FIGURES: list[tuple[str, str, Callable[[list[str]], float]]] = [
    ("System call", "µs", partial(cost, "syscall")),
    ("clock_gettime", "µs", partial(cost, "clock")),
    ("stat", "µs", partial(cost, "stat")),
    ("First write to a page", "µs", partial(cost, "page")),
    ("Starting a process", "µs", partial(cost, "process")),
    ("Standard input", "MiB/s", input_rate),
    ("Valkey's SETs", "kmsg/s", valkey_rate),
]


def main(command: str, rounds: str) -> None:
    for title, unit, measure in FIGURES:
        outside: list[float] = []
        inside: list[float] = []
        for _ in range(int(rounds)):
            outside.append(measure([]))
            inside.append(measure([command, "run"]))
        ratios = [guest / machine for guest, machine in zip(inside, outside, strict=True)]
        ratio = f"{median(ratios):.3g} ({min(ratios):.3g}-{max(ratios):.3g})"
        print(title, unit, f"{median(outside):.4g}", f"{median(inside):.4g}", ratio, sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
