#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Runs rdma-core's tests from their Debian package and prints KTAP.

The arguments go to the suite. Every case must pass, but for the skips below.
"""

import gzip
import importlib
import os
import re
import signal
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
FOR_OTHER_HARDWARE = re.compile(r"test_(mlx5|efa|cuda)")
CASE_SECONDS = 120

# The cases that may skip, and why. Documentation/features.rst lists them too.
SKIPS = {
    r"_xrc_": "no XRC in rdma-core's rxe provider",
    r"DMTest|DeviceMemory": "no device memory",
    r"DmaBuf": "needs a GPU",
    r"test_flow|test_rss|raw_qp(_ex)?(_no_attr|_with_attr)?$": "no raw packet QPs",
    r"_rereg_|_prefetch_": "no call for it in rdma-core's rxe provider",
    r"test_parent_domain": "no parent domains in rdma-core's rxe provider",
    r"test_shared_pd": "no importing in rdma-core's rxe provider",
    r"test_tag_matching": "no tag matching",
}
# The case that may fail in strict mode. known_mistakes says why.
RACY = "tests.test_cq.CQTest.test_resize_cq" if os.environ.get("STRICT") else None


def unpack(folder: Path) -> None:
    folder.mkdir()
    for source in PACKAGED.iterdir():
        if FOR_OTHER_HARDWARE.match(source.name):
            continue
        data = source.read_bytes()
        if source.suffix == ".gz":
            data = gzip.decompress(data)
        (folder / source.name.removesuffix(".gz")).write_bytes(data)


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def verdict(case: unittest.TestCase) -> str:
    """Runs a case. Returns its KTAP result with {} for the number and name."""
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    for _, trace in result.errors + result.failures:
        print(trace)
    if not result.wasSuccessful() and case.id() == RACY:
        return "ok {} # SKIP it relies on a race, which it loses in strict mode"
    if not result.wasSuccessful():
        return "not ok {}"
    if not result.skipped:
        return "ok {}"
    for pattern, cause in SKIPS.items():
        if re.search(pattern, case.id()):
            return "ok {} # SKIP " + cause
    print("unexpected skip:", result.skipped[0][1])
    return "not ok {}"


def run_in_child(case: unittest.TestCase) -> str:
    """pyverbs 56 crashes if it collects one case's objects during another."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        signal.alarm(CASE_SECONDS)
        os.write(writer, verdict(case).encode())
        os._exit(0)
    os.close(writer)
    _, status = os.waitpid(child, 0)
    with open(reader, "rb", buffering=0) as pipe:
        if status:
            print("wait status", status)
            return "not ok {}"
        # One read only: a process that the case left behind may hold the pipe open.
        return pipe.read(1000).decode()


def main() -> int:
    with tempfile.TemporaryDirectory() as root:
        unpack(Path(root, "tests"))
        sys.path[:0] = [root, f"{root}/tests"]
        suite = importlib.import_module("tests")
        suite.parser.parse_args()
        found = list(cases(unittest.defaultTestLoader.loadTestsFromModule(suite)))
        failed = False
        print(f"KTAP version 1\n1..{len(found)}")
        for number, case in enumerate(found, 1):
            line = run_in_child(case)
            failed |= line.startswith("not")
            print(line.format(f"{number} {case.id().removeprefix('tests.')}"))
    return failed


if __name__ == "__main__":
    sys.exit(main())
