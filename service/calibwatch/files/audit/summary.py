"""An audit for the terminal."""

import io
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from calibwatch.files.problems import printable
from calibwatch.pages.formats import count, figure, percent, score_range
from calibwatch.pages.measures import Findings, measures
from calibwatch.pages.stakes import money_sheet, segment_money_sheet, threshold_sheet

_COLOURS = {"valid": "green", "drifting": "red", "retrain": "magenta", "waiting": "yellow"}


def print_summary(title: str, report: dict[str, Any], findings: Findings, by: str | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200

    def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """The first and last columns are words, the others numbers."""
        numbers = (Column(name, justify="right", no_wrap=True) for name in header[1:-1])
        first = Column(header[0], overflow="fold")
        lines = Table(first, *numbers, header[-1], box=None, pad_edge=False, show_header=any(header))
        for row in rows:
            lines.add_row(*map(printable, row))
        console.print("", lines)

    classes = f", {len(report['classes'])} classes" if "classes" in report else ""
    console.print(f"{title}: {count(report['n'])} predictions with outcomes{classes}\n", soft_wrap=True)
    console.print(findings.headline, style=f"bold {_COLOURS[findings.state]}", soft_wrap=True)
    for detail in findings.details:
        console.print(f"- {printable(detail)}", soft_wrap=True)
    table(["", "", ""], measures(report))
    table(
        [f"Bins by {report['binning']}", "Pairs", "Predicted", "Observed", "95% interval"],
        (
            (
                score_range(each),
                count(each["n"]),
                percent(each["mean_score"]),
                percent(each["observed_rate"]),
                " to ".join(map(percent, each["interval"])),
            )
            for each in report["bins"]
            if each["interval"]
        ),
    )
    segments = report.get("segments", {}).items()
    for sheet in (threshold_sheet(report), money_sheet(report), segment_money_sheet(segments, len(segments))):
        if sheet.rows:
            table(*sheet)
    if by:
        table(
            [printable(by), "Pairs", "Predicted", "Observed", "Brier", "ECE", "By chance", "Finding"],
            (
                (
                    name,
                    count(each["n"]),
                    *(percent(each[key]) for key in ("mean_score", "base_rate")),
                    *(figure(each[key]) for key in ("brier", "ece", "ece_noise_floor")),
                    findings.segments[name],
                )
                for name, each in report["segments"].items()
            ),
        )
