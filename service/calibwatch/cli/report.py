"""``calibwatch report``: audit a file."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibwatch.cli.file_options import Files, Only, reads_files, write_output

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions


class Binning(StrEnum):
    auto = "auto"
    width = "width"
    mass = "mass"
    logit = "logit"


@reads_files
def report(
    files: Files,
    options: "ReadOptions",
    as_json: Annotated[bool, typer.Option("--json", help="Print every measure as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    bins: Annotated[int, typer.Option(min=1, max=1000, help="How many bins.")] = 10,
    binning: Annotated[Binning, typer.Option(help="auto is logit for rare events.")] = Binning.auto,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also report each of its values.")] = None,
    threshold: Annotated[
        list[float] | None, typer.Option(metavar="SCORE", help="Where your decisions change; repeat.")
    ] = None,
    only: Only = None,
) -> None:
    """Say whether logged predictions are calibrated, and if not, in which direction."""
    from calibwatch.files import Problems
    from calibwatch.files.audit.findings import find
    from calibwatch.files.audit.numbers import audit, histogram
    from calibwatch.files.audit.pairs import read_pairs
    from calibwatch.files.audit.summary import print_summary
    from calibwatch.files.problems import names_of
    from calibwatch.pages import plots, report_page

    with Problems() as problems:
        pairs = read_pairs(files, options, problems, by=by, only=only)
    result = audit(pairs, problems.classes, bins, binning.value, threshold or ())
    if as_json:
        print(json.dumps(result, indent=2))
        for note in pairs.notes():
            typer.echo(note, err=True)
        if not html:
            return
    findings = find(result, pairs)
    if problems.count:
        findings.details.append(f"Bad rows, left out: {problems.count:,}.")
    title = names_of(files) + (f" ({only})" if only else "")
    if not as_json:
        print_summary(title, result, findings, by)
    if html:
        findings.details.extend(problems.notes)
        bars = histogram(pairs, logit_scale=plots.on_logit_scale(result))
        page = report_page(title=title, report=result, findings=findings, histogram=bars, by=by)
        write_output(html, page, sources=files)
