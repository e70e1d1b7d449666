"""Each row's ratio as a bar on a logarithmic scale, with a tick at its target."""

import math
from html import escape

LEFT, PER_DECADE, LINE = 400, 110, 24
MET, MISSED = "#2a78b5", "#c8612b"


def x(ratio):
    return round(LEFT + PER_DECADE * (2.2 + math.log10(ratio)), 1)


def draw(bars):
    bottom = 44 + LINE * len(bars)
    parts = [
        f'<rect x="-60" width="900" height="{bottom + 30}" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Toolberth\'s time as a multiple of the other\'s.'
        " Further left is faster; a tick marks the target, and orange a miss.</text>",
    ]
    for mark in (0.01, 0.1, 1, 10):
        colour = "#555" if mark == 1 else "#ddd"
        parts.append(f'<path d="M{x(mark)} 38V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x(mark)}" y="{bottom + 18}" text-anchor="middle">{mark:g}x</text>')
    for index, (label, ratio, target) in enumerate(bars):
        y, colour = 54 + LINE * index, MET if ratio <= target else MISSED
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{escape(label)}</text>',
            f'<path d="M{x(1)} {y}H{x(ratio)}" stroke="{colour}" stroke-width="12"/>',
            f'<path d="M{x(target)} {y - 9}v18" stroke="#111" stroke-width="2"/>',
            f'<text x="828" y="{y + 4}" text-anchor="end">{ratio:.3g}x</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-60 0 900 {bottom + 30}" fill="#222"'
        ' font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )
