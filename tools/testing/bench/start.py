# SPDX-License-Identifier: GPL-2.0
"""What `ferroce run` costs to start, and what it adds to a post. Prints a table's rows."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE

RUN = ["build/dist/bin/ferroce", "run"]
RPING = "on b rping -s -C 3 & wait_for is_listening b 7174; rping -c -a b -C 3 -V; wait $!"
ROUNDS = 9
POSTS = "build/bench/posts"


def seconds(*arguments: str, at_once: int = 1) -> float:
    start = time.monotonic()
    runs = [
        subprocess.Popen([*RUN, *arguments], stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, text=True)
        for _ in range(at_once)
    ]
    errors = [run.communicate()[1] for run in runs]
    if any(run.returncode for run in runs):
        raise SystemExit(f"ferroce run {' '.join(arguments)} failed:\n{''.join(errors)}")
    return time.monotonic() - start


def process_tree(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from process_tree(int(child))


def resident_megabytes() -> float:
    """The sum of all the processes' peaks, which counts what they share more than once."""
    command = [*RUN, "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as run:
        assert run.stdout
        run.stdout.readline()
        status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in process_tree(run.pid))
        run.communicate(b"\n")
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status))) * 1024 / 1e6


def post_microseconds(*options: str) -> float:
    command = [*RUN, *options, POSTS]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


FIGURES: list[tuple[str, str, Callable[[], float]]] = [
    ("Running true", "s", lambda: seconds("true")),
    ("Running true, 32 hosts", "s", lambda: seconds("--hosts", "32", "true")),
    ("Eight runs of rping at once", "s", lambda: seconds("sh", "-ec", RPING, at_once=8)),
    ("Resident memory", "MB", resident_megabytes),
    ("Posting a receive", "µs", post_microseconds),
    ("The same, with --strict", "µs", lambda: post_microseconds("--strict")),
]

if __name__ == "__main__":
    subprocess.run(
        ["cc", "-g", "-o", POSTS, "tools/testing/bench/posts.c", "-libverbs"], check=True
    )
    for title, unit, measure in FIGURES:
        values = [measure() for _ in range(ROUNDS)]
        print(title, unit, f"{median(values):.3g}", f"{max(values):.3g}", sep="\t")
