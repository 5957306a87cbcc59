"""Markdown tables, printed a row at a time, whose cells give a median and the range of the repeats."""

import numpy as np


def head(*titles, left=1):
    """The first ``left`` columns hold words."""
    print()
    row(*titles)
    print("|" + "---|" * left + "---:|" * (len(titles) - left), flush=True)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def spread(values):
    return "{} ({}–{})".format(*map(figure, np.percentile(values, [50, 0, 100])))  # noqa: RUF001


def median(values):
    return figure(np.median(values))


def figure(value):
    """To two significant digits, which is all that a shared machine gives."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"
