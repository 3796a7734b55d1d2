# SPDX-License-Identifier: GPL-2.0
"""The chart: one bar for each figure, as a multiple of the C driver's."""

from html import escape

from results import Figure

WIDTH, LEFT, RIGHT, TOP, PITCH = 760, 250, 70, 62, 24
INK, FAINT, BAR = "#1f2328", "#59636e", "#c4501b"


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def draw(figures: list[Figure], subtitle: str) -> str | None:
    bars = [(figure.row.title, gain) for figure in figures if (gain := figure.gain_over("c"))]
    if not bars:
        return None
    scale = (WIDTH - LEFT - RIGHT) / max(1, *(gain.most for _, gain in bars))
    bottom = TOP + PITCH * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 32}"'
        f' font-family="sans-serif" font-size="13" fill="{INK}">',
        "<!-- SPDX-License-Identifier: GPL-2.0 -->",
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, "Ferroce's speed as a multiple of the C driver's", 'font-size="16"'),
        text(16, 45, f"Median and range. {subtitle}", f'fill="{FAINT}" font-size="12"'),
    ]
    for index, (title, gain) in enumerate(bars):
        y = TOP + PITCH * index + PITCH // 2
        least, most = LEFT + gain.least * scale, LEFT + gain.most * scale
        parts += [
            text(LEFT - 8, y + 4, title, 'text-anchor="end"'),
            f'<rect x="{LEFT}" y="{y - 8}" width="{gain.median * scale:.1f}" height="16"'
            f' fill="{BAR}"/>',
            f'<path d="M{least:.1f} {y - 4}v8m0-4H{most:.1f}m0-4v8" stroke="{INK}" fill="none"/>',
            text(most + 6, y + 4, f"{gain.median:.1f}×"),
        ]
    parity = LEFT + scale
    parts += [
        f'<path d="M{parity:.1f} {TOP - 2}V{bottom + 4}" stroke="{INK}" stroke-dasharray="3"/>',
        text(parity, bottom + 19, "C driver", f'text-anchor="middle" fill="{FAINT}"'),
        "</svg>\n",
    ]
    return "\n".join(parts)
