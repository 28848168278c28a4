"""Why a turn-on is fitted by binomial likelihood, and not as a straight line through clipped logits.

    python analyses/turn_on.py --out turn-on

Both fit y = 1 / (1 + exp(a x + b)). Ratios of 0 and 1 have no logit, so the popular recipe clips them. Those points,
of one event each, then weigh as much as points of hundreds, and the slope follows the arbitrary clipping value.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import hepfit
from hepfit.plots import style

X = np.array([0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 24, 26, 28, 30, 34, 40, 42, 48, 54, 56, 64, 100]) / 100
PASSED = np.array([143, 53, 44, 17, 5, 14, 6, 9, 9, 7, 3, 0, 5, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1])
TOTAL = np.array([349, 166, 83, 45, 14, 23, 19, 13, 14, 11, 4, 1, 6, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])
CLIPS = (0.1, 1e-3, 1e-6)


def logit_line(clip):
    ratios = np.clip(PASSED / TOTAL, clip, 1 - clip)
    return hepfit.least_squares(X, np.log(1 / ratios - 1), None, "a * x + b")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("turn-on"))
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)

    binomial = hepfit.efficiency_fit(X, PASSED, TOTAL)
    lines = {clip: logit_line(clip) for clip in CLIPS}
    print(f"{binomial!r}\n\nThe line with ratios clipped at 0.001:\n{lines[1e-3]!r}\n{lines[1e-3].anova!r}\n")
    print(f"binomial fit       a = {-1 / binomial['width'].value:6.2f}")

    figure = Figure(**style.figure_options())
    ax = binomial.plot(figure.add_subplot())
    entries = [(ax.lines[-1 - len(binomial.values)], f"Binomial: a = {-1 / binomial['width'].value:.2f}")]
    x = binomial.band().x
    for (clip, line), colour in zip(lines.items(), style.BACKGROUNDS[1:], strict=False):
        print(f"clipped at {clip:<7g} a = {line['a'].value:6.2f}")
        (drawn,) = ax.plot(x, 1 / (1 + np.exp(line.curve(x))), "--", color=colour)
        entries.append((drawn, f"Clipped at {clip:g}: a = {line['a'].value:.1f}"))
    style.legend(ax, entries)
    figure.savefig(out / "turn_on.png", dpi=150)


if __name__ == "__main__":
    main()
