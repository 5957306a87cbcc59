"""``calibwatch replay``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibwatch.cli.backup import ConfigFile
from calibwatch.cli.file_options import CalibrateBy, Files, reads_files, write_output

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions

ALARMS_SHOWN = 5
FATES_SHOWN = ("pending", "expired", "duplicate", "unlabelled", "sampled_out")


@reads_files
def replay(
    files: Files,
    options: "ReadOptions",
    as_json: Annotated[
        bool, typer.Option("--json", help="Print reports, alarms and versions as JSON.")
    ] = False,
    no_refit: Annotated[
        bool, typer.Option("--no-refit", help="Raise alarms but never change the map.")
    ] = False,
    calibrate_by: CalibrateBy = None,
    served_out: Annotated[
        Path | None, typer.Option(help="Write model,id,served for every prediction.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Show what the service would have done with logged events: its alarms, refits and their effect."""
    from dataclasses import replace

    from calibwatch.engine.run_time_settings import checked
    from calibwatch.errors import CalibwatchError
    from calibwatch.files import Problems
    from calibwatch.replay import Replay
    from calibwatch.settings import load_settings
    from calibwatch.views.plain import to_json
    from calibwatch.worker.warm_up import warm_up

    settings = load_settings(config)
    asked: dict[str, Any] = {"refit": "off"} if no_refit else {}
    if calibrate_by:
        asked |= checked({"calibrate_by": calibrate_by})
    settings = settings.model_copy(
        update=asked | {"models": {name: own | asked for name, own in settings.models.items()}}
    )
    by_model = {name: own.classes for name, own in settings.policies().overrides.items() if own.classes}
    options = replace(
        options,
        classes=options.classes or settings.classes,
        classes_by_model=by_model,
        segments=tuple(dict.fromkeys((*options.segments, *(calibrate_by or ())))),
    )
    if served_out and served_out.resolve() in map(Path.resolve, files):
        raise CalibwatchError(f"will not write over {served_out}, a file being read")
    warm_up(lambda text: typer.echo(text, err=True))
    with Problems() as problems:
        run = Replay(settings, problems, keep_served=served_out is not None)
        run.run(files, options)
    results = run.results()
    if not results["models"]:
        raise CalibwatchError("there is no usable prediction to replay")
    if served_out:
        parts = (part.write_csv(include_header=not number) for number, part in enumerate(run.served()))
        write_output(served_out, parts, sources=files)
    if as_json:
        sys.stdout.buffer.write(to_json(results) + b"\n")
        return
    for name, result in results["models"].items():
        typer.echo(_summary(name, result))


def _summary(name: str, result: dict[str, Any]) -> str:
    from calibwatch.files.problems import printable
    from calibwatch.pages.formats import delay_summary

    raw, served, alarms, status = result["raw"], result["served"], result["alarms"], result["status"]
    lines = [f"{name}: {raw['n']:,} pairs, {len(alarms)} alarm(s), {len(result['versions'])} new version(s)"]
    if raw["n"]:
        lines.append(f"  {'':10}{'raw':>10}{'served':>10}")
        for label, measure in (("log loss", "log_loss"), ("Brier", "brier"), ("ECE", "ece")):
            lines.append(f"  {label:10}{raw[measure]:10.4f}{served[measure]:10.4f}")
    if others := [f"{count:,} {fate}" for fate in FATES_SHOWN if (count := status["counts"][fate])]:
        lines.append(f"  Events in no pair: {', '.join(others)}")
    if status["delay_curve"]:
        lines.append(f"  Delay of positives: {delay_summary(status['delay_curve'])}")
    for alarm in alarms[:ALARMS_SHOWN]:
        where = f"{alarm['segment']}: " if alarm["segment"] else ""
        lines.append(f"  {alarm['at']}  {where}{alarm['reason']}")
    if len(alarms) > ALARMS_SHOWN:
        lines.append(f"  and {len(alarms) - ALARMS_SHOWN} more alarms; --json lists them all")
    lines.append(f"  At the end: {status['state']}. {status['reason']}")
    return "\n".join(map(printable, lines))
