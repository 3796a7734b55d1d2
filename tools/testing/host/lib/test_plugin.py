# SPDX-License-Identifier: GPL-2.0
"""The plugin for pytest, as users' tests meet it. MISTAKES is the program of mistakes.c."""

import textwrap
from xml.etree import ElementTree

HEAD = """
import os, socket, subprocess, sys, time, warnings
import pytest

def mistake(form):
    subprocess.run([os.environ["MISTAKES"], "deregistered", form], check=True)
"""


def run(pytester, tests, *options):
    pytester.makepyfile(test_user=HEAD + textwrap.dedent(tests))
    return pytester.runpytest_subprocess("--strict-markers", *options)


def test_a_marked_test_passes_inside_and_others_outside(pytester):
    tests = """
        @pytest.fixture(scope="module")
        def host():
            return socket.gethostname()

        def test_before(host):
            assert not os.path.exists("/run/ferroce")

        @pytest.mark.ferroce(hosts=3, like={"c": "e810"}, faults=["a drop nth=1"], strict=True)
        @pytest.mark.parametrize("peer", ["c"], ids=["odd :: [id] $(x)"])
        def test_inside(ferroce, host, peer, tmp_path):
            assert host == "a"
            (tmp_path / "file").touch()
            server = ferroce.start(peer, ["rping", "-s", "-C", "1"], listens_on=7174)
            ferroce.run("a", ["rping", "-c", "-a", peer, "-C", "1"])
            assert server.wait() == 0
            ferroce.run(peer, ["grep", "e810", "/sys/class/infiniband/rxe_c/profile"])
            warnings.warn("from inside", DeprecationWarning)
    """
    pytester.makepyfile(test_z="def test_in_the_next_module(): pass")
    result = run(pytester, tests)
    result.assert_outcomes(passed=3, warnings=1)
    result.stdout.fnmatch_lines(["*DeprecationWarning: from inside"])


def test_a_failure_has_its_assertion_and_output(pytester):
    tests = """
        pytestmark = pytest.mark.ferroce

        def test_fails():
            print("said by the test")
            subprocess.run(["on", "b", "hostname"])
            assert [1, 2] == [1, 3]

        def test_skips():
            pytest.skip("for a reason")
    """
    result = run(pytester, tests, "-rs", "--junitxml=junit.xml")
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        ["E*At index 1 diff: 2 != 3", "*Captured stdout call*", "said by the test", "b"]
    )
    result.stdout.fnmatch_lines(["SKIPPED*test_user.py*for a reason"])
    assert len(ElementTree.parse(pytester.path / "junit.xml").findall(".//testcase")) == 2
    pytester.runpytest_subprocess("--lf", "--co", "-q").stdout.no_fnmatch_line("*test_skips")


def test_a_strict_report_fails_the_test_that_caused_it(pytester):
    tests = """
        pytestmark = pytest.mark.ferroce(strict=True)

        def test_wrong():
            mistake("wrong")

        def test_right():
            mistake("right")

        @pytest.mark.xfail(strict=True, reason="known")
        def test_known():
            mistake("wrong")

        @pytest.mark.ferroce(faults=["b drop"])
        def test_unfired():
            pass
    """
    result = run(pytester, tests)
    result.assert_outcomes(passed=1, failed=2, xfailed=1)
    result.stdout.fnmatch_lines(
        [
            "*_ test_wrong _*",
            "strict: region-deregistered: *",
            "*deregistered at*mistakes.c:*",
            "*_ test_unfired _*",
            "the fault 'b drop' has never fired",
        ]
    )


def test_a_timeout_shows_what_was_waiting(pytester):
    tests = """
        @pytest.mark.ferroce(timeout=12, strict=True)
        def test_hangs():
            print("said before the hang")
            subprocess.run([os.environ["MISTAKES"], "stall", "wrong"])

        def test_next():
            pass
    """
    result = run(pytester, tests)
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(
        [
            "*not ended within its timeout",
            "*QP*has waited*",
            "*in test_hangs",
            "said before the hang",
        ]
    )


def test_xdist_gives_each_test_its_own_hosts(pytester):
    tests = """
        @pytest.mark.ferroce(strict=True)
        @pytest.mark.parametrize("form", ["right", "right", "wrong"])
        def test_each(form):
            os.mkdir("/dev/shm/taken")
            mistake(form)
    """
    result = run(pytester, tests, "-n", "2")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*_ test_each?wrong? _*", "strict: region-deregistered: *"])


def test_mistakes_of_the_user_are_named(pytester):
    tests = """
        @pytest.mark.ferroce(like="mlx4")
        def test_adapter(): pass

        @pytest.mark.ferroce(3)
        def test_positional(): pass

        def test_unmarked(ferroce): pass

        @pytest.mark.ferroce
        def test_server(ferroce):
            ferroce.start("b", ["false"], listens_on=1)

        @pytest.mark.ferroce
        def test_crash():
            os.abort()
    """
    result = run(pytester, tests)
    result.assert_outcomes(errors=3, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*there are: connectx*",
            "*takes only keywords*",
            "*needs @pytest.mark.ferroce*",
            "*ended with status 1 before it listened",
            "*by signal 6",
        ]
    )
