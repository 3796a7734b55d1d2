# SPDX-License-Identifier: GPL-2.0
"""What `ferroce run` costs to start and to keep, and what it adds to a post.

Prints a table's rows. Usage: start.py COMMAND
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, PIPE

RUN = [sys.argv[1], "run"]
RPING = "on b rping -s -C 3 & wait_for is_listening b 7174; rping -c -a b -C 3 -V; wait $!"
# Processes, system calls, short messages and long ones.
WORK = """
for _ in $(seq 20); do /bin/true; done
for size in 64 65536; do
    on b ib_send_bw -F -s $size -n 2000 &
    wait_for is_listening b 18515
    ib_send_bw -F -s $size -n 2000 b
    wait $!
done
"""
ROUNDS = 5
IDLE_SECONDS = 2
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


@contextmanager
def waiting_guest() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([*RUN, "sh", "-c", "echo; read _"], stdin=PIPE, stdout=PIPE) as run:
        assert run.stdout
        run.stdout.readline()
        yield run
        run.communicate(b"\n")


def resident_megabytes() -> float:
    """The sum of all the processes' peaks, which counts what they share more than once."""
    with waiting_guest() as run:
        status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in process_tree(run.pid))
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status))) * 1024 / 1e6


def idle_percent() -> float:
    """The share of one core that a guest takes while its program waits."""

    def nanoseconds(run: subprocess.Popen[bytes]) -> int:
        tasks = [Path(f"/proc/{pid}/task") for pid in process_tree(run.pid)]
        files = [file for folder in tasks for file in folder.glob("*/schedstat")]
        return sum(int(file.read_text().split()[0]) for file in files)

    with waiting_guest() as run:
        # The kernel's work from its start is over by then.
        time.sleep(1)
        before = nanoseconds(run)
        time.sleep(IDLE_SECONDS)
        return 100 * (nanoseconds(run) - before) / (IDLE_SECONDS * 1e9)


def post_microseconds(*options: str) -> float:
    command = [*RUN, *options, POSTS]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


FIGURES: list[tuple[str, str, Callable[[], float]]] = [
    ("Running true", "s", lambda: seconds("true")),
    ("Running true, 32 hosts", "s", lambda: seconds("--hosts", "32", "true")),
    ("Eight runs of rping at once", "s", lambda: seconds("sh", "-ec", RPING, at_once=8)),
    ("Eight runs of mixed work at once", "s", lambda: seconds("sh", "-ec", WORK, at_once=8)),
    ("CPU while idle", "%", idle_percent),
    ("Resident memory", "MB", resident_megabytes),
    ("Posting a receive", "µs", post_microseconds),
    ("The same, with --strict", "µs", lambda: post_microseconds("--strict")),
]

if __name__ == "__main__":
    for title, unit, measure in FIGURES:
        values = [measure() for _ in range(ROUNDS)]
        print(title, unit, f"{median(values):.3g}", f"{max(values):.3g}", sep="\t")
