# SPDX-License-Identifier: GPL-2.0
"""Turns what perf recorded in the guest into tables of the kernel's hot spots.

`perf report` would take the symbols of rdma_rxe from the C driver's file, so the
addresses are looked up here, in the guest's kallsyms.
"""

import re
import subprocess
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cases import OUTPUT

MODULE = "build/module/rdma_rxe.ko"
IDLE = {"pv_native_safe_halt", "poll_idle"}


@dataclass(frozen=True)
class Frame:
    symbol: str
    module: str
    offset: int

    def __str__(self) -> str:
        return f"{self.symbol} {self.module}".rstrip()


def run(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, check=True, text=True).stdout


def read_stacks() -> list[list[Frame]]:
    """Each sample's kernel frames, innermost first; none if it is of a program."""
    symbols = sorted(
        (int(words[0], 16), words[2], "".join(words[3:]))
        for words in map(str.split, (OUTPUT / "kallsyms").read_text().splitlines())
        if words[1] in "tTwW"
    )
    starts = [start for start, _, _ in symbols]

    def frame(address: int) -> Frame:
        start, symbol, module = symbols[bisect_right(starts, address) - 1]
        return Frame(symbol, module, address - start)

    script = run("perf", "script", "--force", "--fields=ip", f"--input={OUTPUT}/perf.data")
    samples = ([int(word, 16) for word in sample.split()] for sample in script.split("\n\n"))
    return [[frame(ip) for ip in ips if ip >= starts[0]] for ips in samples if ips]


def source_lines(frames: list[Frame]) -> list[str]:
    """Where in our own source each frame is, with its inlined callers."""
    symbols = map(str.split, run("nm", "--defined-only", MODULE).splitlines())
    starts = {name: int(start, 16) for start, _, name in symbols}
    query = "".join(f"{starts[frame.symbol] + frame.offset:#x}\n" for frame in frames)
    answers = run("llvm-symbolizer", f"--obj={MODULE}", "--functions=none", text=query)
    return [
        " < ".join(re.findall(r"drivers/infiniband/(\S+:\d+):", answer)[:3]) or str(frame)
        for frame, answer in zip(frames, answers.strip().split("\n\n"), strict=False)
    ]


def table(title: str, names: Iterable[str], total: int, rows: int) -> Iterator[str]:
    yield f"\n{title}"
    for name, count in Counter(names).most_common(rows):
        yield f"{count / total:6.1%}  {name}"


def main() -> None:
    stacks = read_stacks()
    busy = [stack for stack in stacks if stack and stack[0].symbol not in IDLE]
    ours = [
        stack[0]
        for stack in busy
        if stack[0].symbol.startswith("_R") and stack[0].module == "[rdma_rxe]"
    ]
    programs = sum(not stack for stack in stacks)
    total = len(busy)
    lines = [
        f"{len(stacks)} samples: {total} in the kernel, {programs} in programs, the rest idle.",
        *table("Kernel time by function", (str(stack[0]) for stack in busy), total, 40),
        *table("With callees", (n for stack in busy for n in set(map(str, stack))), total, 100),
        *table("With callers", (" < ".join(map(str, stack[:4])) for stack in busy), total, 60),
        *table("The module's lines", source_lines(ours) if ours else [], total, 60),
    ]
    text = run("llvm-cxxfilt", text="\n".join(lines) + "\n")
    (OUTPUT / "profile.txt").write_text(text)
    print(*text.split("\n\n")[:2], sep="\n\n")
    print(f"\nCallers and source lines are in {OUTPUT}/profile.txt.")


if __name__ == "__main__":
    main()
