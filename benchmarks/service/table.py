"""Markdown tables, printed a row at a time, whose cells give a median and the range of the repeats."""

import numpy as np


def head(*titles):
    print()
    row(*titles)
    print("|---|" + "---:|" * (len(titles) - 1), flush=True)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def spread(values, form=".2f"):
    return f"{np.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def rate(values):
    """The median, to three figures."""
    return f"{float(f'{np.median(values):.3g}'):,.0f}"
