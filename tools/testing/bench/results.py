# SPDX-License-Identifier: GPL-2.0
"""The samples that the guests recorded, as figures and ratios."""

from dataclasses import dataclass, field
from statistics import median

from cases import CASES, OUTPUT, Case, Row

# Values by round. A round that failed has None.
Series = dict[int, float | None]


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float


def spread(values: list[float]) -> Spread | None:
    return Spread(median(values), min(values), max(values)) if values else None


def quotients(above: Series, below: Series) -> Spread | None:
    """Divides round by round: the two values of a round were taken close together."""
    pairs = ((value, below.get(number)) for number, value in above.items())
    return spread([a / b for a, b in pairs if a is not None and b])


@dataclass
class Figure:
    case: Case
    row: Row
    series: dict[str, Series] = field(default_factory=dict)
    # The seconds that the kernel spent on each GiB.
    cpu_per_gib: dict[str, Series] = field(default_factory=dict)

    def gain_over(self, rival: str) -> Spread | None:
        """How many times better than the rival Ferroce is."""
        ours, theirs = self.series.get("ferroce", {}), self.series.get(rival, {})
        return quotients(ours, theirs) if self.row.more_is_better else quotients(theirs, ours)


def summary(series: Series) -> Spread | None:
    return spread([value for value in series.values() if value is not None])


def read_table(name: str) -> list[list[str]]:
    path = OUTPUT / name
    lines = path.read_text().splitlines() if path.exists() else []
    return [line.split("\t") for line in lines if "\t" in line]


def read_figures() -> list[Figure]:
    figures = {case.name: [Figure(case, row) for row in case.rows] for case in CASES}
    for name, contender, round_number, text, cpus in read_table("samples.tsv"):
        values = [float(word) for word in text.split()]
        for index, figure in enumerate(figures[name]):
            value = values[index] if values else None
            figure.series.setdefault(contender, {})[int(round_number)] = value
            # Of two guests only one is watched, which would be half the cost.
            if value and cpus and figure.row.unit == "MiB/s" and figure.case.network != "virtio":
                cost = float(cpus) * 1024 / value
                figure.cpu_per_gib.setdefault(contender, {})[int(round_number)] = cost
    return [figure for rows in figures.values() for figure in rows if figure.series]
