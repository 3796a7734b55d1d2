# SPDX-License-Identifier: GPL-2.0
"""Turns a choice of cases into the scripts that the guests run."""

import argparse
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import replace

from cases import CASES, CONTENDERS, OUTPUT, Case

# Not a case of the guest: the transport crate, timed on the host.
NATIVE = "native"
# Nor are these: what it costs to start `ferroce run`, and to run a program there.
START = "start"
MACHINE = "machine"


def plan(cases: list[Case], contenders: list[str], rounds: int) -> Iterator[str]:
    """Contenders alternate, in changing order, so that a drift in speed favours none."""
    for network in dict.fromkeys(case.network for case in cases):
        here = [case for case in cases if case.network == network]
        for round_number in range(rounds * max(case.repeats for case in here)):
            due = [case for case in here if round_number < rounds * case.repeats]
            for contender in contenders[:: -1 if round_number % 2 else 1]:
                for case in due:
                    if command := case.command_of(contender):
                        words = network, contender, str(round_number), case.name, command
                        yield f"sample {shlex.join(words)}"


def main() -> None:
    groups = list(dict.fromkeys(case.group for case in CASES))
    parser = argparse.ArgumentParser(prog="run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--with", dest="contenders")
    parser.add_argument("--has-base", action="store_true", help="another commit is given")
    parser.add_argument("--kernel", default="stock")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("names", nargs="*", help="cases or groups (default: all), or 'list'")
    args = parser.parse_args()

    if args.names == ["list"]:
        for case in CASES:
            print(f"{case.group:8} {case.name:24} {case.rows[0].title}")
        print(f"{NATIVE:33} The transport crate on the host")
        print(f"{START:33} Starting ferroce run")
        print(f"{MACHINE:33} Programs under ferroce run, beside the machine")
        return

    is_uml = args.kernel == "native"
    names = args.names or [*groups, NATIVE, *([START, MACHINE] if is_uml else [])]
    contenders = [name for name in CONTENDERS if name != "base" or args.has_base]
    if args.contenders is not None:
        contenders = args.contenders.split()
    if unknown := set(names) - {NATIVE, START, MACHINE, *groups, *(case.name for case in CASES)}:
        parser.error(f"no such case: {', '.join(unknown)}")
    if not contenders or not set(contenders) <= set(CONTENDERS):
        parser.error(f"the contenders are: {' '.join(CONTENDERS)}")
    if "base" in contenders and not args.has_base:
        parser.error("the contender base needs a commit: add BASE=COMMIT")
    if args.has_base and "base" not in contenders:
        parser.error("BASE is given, but WITH leaves it out: add base to WITH")
    if args.rounds < 1:
        parser.error("at least one round is needed")
    cases = [case for case in CASES if case.name in names or case.group in names]
    if is_uml:
        if args.profile:
            parser.error("the native guest has no perf")
        if args.names and any(case.network == "virtio" for case in cases):
            parser.error("two guests need QEMU")
        cases = [case for case in cases if case.network != "virtio"]
    if args.profile:
        if len(cases) != 1:
            parser.error("a profile is of one case")
        cases = [replace(cases[0], repeats=1)]

    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    for file, virtio in ("one-guest.plan", False), ("two-guests.plan", True):
        chosen = [case for case in cases if (case.network == "virtio") == virtio]
        if lines := list(plan(chosen, contenders, args.rounds)):
            start = ["start_profiling"] if args.profile else []
            (OUTPUT / file).write_text("\n".join([*start, *lines, "leave_network", ""]))
    for name in {NATIVE, START, MACHINE} & set(names):
        (OUTPUT / f"{name}.plan").write_text(f"{args.rounds}\n")


if __name__ == "__main__":
    main()
