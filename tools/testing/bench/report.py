# SPDX-License-Identifier: GPL-2.0
"""Prints the benchmark's tables, and writes them as reStructuredText, JSON and a chart."""

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import chart
from cases import CONTENDERS, OUTPUT
from results import Figure, Series, Spread, quotients, read_figures, read_table, summary

CHARTED_GROUPS = ("clean", "loss", "storage", "guests")
GUESTS = {"kvm": "under KVM", "tcg": "emulated by QEMU", "native": "in User-Mode Linux"}

Table = list[list[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def cell(series: Series | None) -> str:
    if not series:
        return ""
    values = summary(series)
    if not values:
        return "fails"
    failures = sum(value is None for value in series.values())
    return number(values.median) + (f" ({failures} failed)" if failures else "")


def ratio(gain: Spread | None, digits: int = 1) -> str:
    if not gain:
        return ""
    extremes = f" ({gain.least:.{digits}f}-{gain.most:.{digits}f})"
    return f"{gain.median:.2f}{extremes if gain.least != gain.most else ''}"


def figure_table(figures: list[Figure]) -> Table:
    gains = "Gain over base", "Gain over C", "Gain over TCP"
    return [["Case", "Unit", *CONTENDERS.values(), *gains]] + [
        [
            figure.row.title,
            figure.row.unit,
            *(cell(figure.series.get(contender)) for contender in CONTENDERS),
            # Two commits differ by a few percent.
            ratio(figure.gain_over("base"), digits=2),
            ratio(figure.gain_over("c")),
            ratio(figure.gain_over("tcp")),
        ]
        for figure in figures
    ]


def share_table(figures: list[Figure]) -> Table:
    by_name = {figure.case.name: figure for figure in figures}
    table = [["Case", "As a share of", *CONTENDERS.values()]]
    for figure in figures:
        if baseline := by_name.get(figure.case.baseline or ""):
            shares = (
                quotients(figure.series.get(contender, {}), baseline.series.get(contender, {}))
                for contender in CONTENDERS
            )
            cells = (f"{share.median:.0%}" if share else "" for share in shares)
            table.append([figure.row.title, baseline.row.title, *cells])
    return table


def cpu_table(figures: list[Figure]) -> Table:
    return [["Kernel CPU seconds per GiB", *CONTENDERS.values()]] + [
        [figure.row.title, *(cell(figure.cpu_per_gib.get(name)) for name in CONTENDERS)]
        for figure in figures
        if figure.cpu_per_gib
    ]


def render(table: Table) -> Iterator[str]:
    """A simple table of reStructuredText, without its empty columns."""
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    if not columns:
        return
    widths = [max(map(len, column)) for column in columns]
    rule = "  ".join("=" * width for width in widths)
    heading, *rows = (
        "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
    )
    yield from (rule, heading, rule, *rows, rule, "")


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = f"{os.cpu_count()} cores of {model[1] if model else 'an unknown CPU'}"
    facts = read_table("guest.tsv") + read_table("base.tsv")
    return {"host": host} | {key: value for key, value in facts}


def describe_rounds(figures: list[Figure]) -> str:
    counts = [len(series) for figure in figures for series in figure.series.values()]
    least, most = min(counts, default=0), max(counts, default=0)
    if least != most:
        return f"{least} to {most} rounds"
    return "1 round" if most == 1 else f"{most} rounds"


def as_json(figure: Figure) -> dict[str, object]:
    gains = {rival: figure.gain_over(rival) for rival in figure.series if rival != "ferroce"}
    return {
        "case": figure.case.name,
        **asdict(figure.row),
        "rounds": figure.series,
        "kernel_cpu_seconds_per_gib": figure.cpu_per_gib,
        "gain_over": {rival: asdict(gain) for rival, gain in gains.items() if gain},
    }


def main() -> None:
    figures, machine, native = read_figures(), describe_machine(), read_table("native.tsv")
    rounds = describe_rounds(figures)
    start = read_table("start.tsv")
    beside = read_table("machine.tsv")
    how = GUESTS.get(machine.get("accelerator", ""))
    setting = f"Linux {machine.get('kernel')}, {machine.get('cpus')} CPUs {how}, {rounds}."
    tables = (
        figure_table(figures),
        share_table(figures),
        cpu_table(figures),
        [["The transport on the host", "ns per packet"], *native],
        [["ferroce run", "Unit", "Median", "Worst"], *start],
        [["Program", "Unit", "Machine", "ferroce run", "Ratio"], *beside],
    )
    lines = [f"Host: {machine['host']}.", *([f"Guest: {setting}"] if figures else [])]
    if "base" in machine:
        lines.append(f"Base: commit {machine['base']}.")
    text = "\n".join([*lines, "", *(line for table in tables for line in render(table))])
    print(text)

    (OUTPUT / "results.rst").write_text(f".. SPDX-License-Identifier: GPL-2.0\n\n{text}")
    everything = {
        "machine": machine,
        "figures": [as_json(figure) for figure in figures],
        "native_ns_per_packet": {name: float(value) for name, value in native},
        "start": {name: float(median) for name, _, median, _ in start},
        "beside_machine": {
            name: {"machine": float(outside), "guest": float(inside)}
            for name, _, outside, inside, _ in beside
        },
    }
    (OUTPUT / "results.json").write_text(json.dumps(everything, indent=1) + "\n")
    if svg := chart.draw([f for f in figures if f.case.group in CHARTED_GROUPS], setting):
        (OUTPUT / "chart.svg").write_text(svg)
    print(f"The results are in {OUTPUT}.")
    if any(None in figure.series.get("ferroce", {}).values() for figure in figures):
        sys.exit("Ferroce failed in some cases.")
    # An earlier commit may well fail some cases, but then there must be others to compare.
    of_base = [figure.series["base"] for figure in figures if "base" in figure.series]
    if of_base and not any(map(summary, of_base)):
        sys.exit(f"The base gave no figure: see {OUTPUT}/output.log.")


if __name__ == "__main__":
    main()
