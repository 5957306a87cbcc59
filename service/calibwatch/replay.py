"""Runs the service's engine over files, on the files' own clock."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from calib_core.arrays import Ints
from calibwatch.engine.history import replayed_at
from calibwatch.engine.join.layout import ROW
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.model import MonitoredModel
from calibwatch.files import Problems, ReadOptions
from calibwatch.files.layout import SEGMENT
from calibwatch.files.ordering import MADE_UP_ID, as_it_happened, dated, read_table
from calibwatch.files.progress import tracked
from calibwatch.files.spool import Sorted, slices
from calibwatch.intake.batch import Batch
from calibwatch.intake.decode import columns_of
from calibwatch.intake.schema import FIELD_TYPES
from calibwatch.intake.validate import EARLIEST_TIME, Rules, validate
from calibwatch.settings import Settings
from calibwatch.views.history import incident_view, version_views
from calibwatch.views.plain import View
from calibwatch.views.reports import report_view
from calibwatch.views.status import status_view

ROWS_AT_ONCE = 100_000
_NO_SERVED = pl.DataFrame(schema={"file": pl.Int32, "line": pl.Int64, "model": pl.String, "id": pl.String})


class Replay:
    def __init__(self, settings: Settings, problems: Problems, *, keep_served: bool) -> None:
        self._settings, self._policies, self._problems = settings, settings.policies(), problems
        self._models: dict[str, MonitoredModel] = {}
        self._served = Sorted(pl.col("file") * 2.0**36 + pl.col("line")) if keep_served else None
        self._now = self._clock = time.time()

    def run(self, paths: Sequence[Path], options: ReadOptions) -> None:
        """Rows are taken oldest first, each received at its timestamp."""
        table = as_it_happened(read_table(paths, options, self._problems), self._problems)
        clock = EARLIEST_TIME
        for rows in tracked("Replaying", slices(dated(table), ROWS_AT_ONCE), table.height):
            served = [_NO_SERVED]
            widths = {name: model.ledger.width for name, model in self._models.items()}
            rules = Rules(self._policies, self._settings.max_models, self._settings.max_clock_skew, widths)
            columns = columns_of(_fields(rows))._replace(indexes_of=())
            batch, rejections = validate(columns, rules, self._now)
            reasons = {index: why.reason for index, why in rejections.items()}
            received = replayed_at(batch)
            clock = max(clock, float(received.max()))
            for number, places, own in batch.grouped(batch.events["model"]):
                if name := batch.names["model"][number]:
                    model = self._models.get(name) or self._models.setdefault(name, MonitoredModel())
                    taken = model.take(own, received[places], self._policies.of(name))
                    reasons |= {int(places[place]): why.reason for place, why in taken.rejections.items()}
                    if self._served is not None:
                        served += _served(name, model, own, taken.versions, rows[places])
            if self._served is not None:
                self._served.add(pl.concat(served, how="diagonal"))
            for index, reason in reasons.items():
                self._problems.add(paths[rows["file"][index]], rows["line"][index], reason)
        self._clock = clock
        for name, model in self._models.items():
            model.tick(clock, self._policies.of(name), is_last=True)

    def results(self) -> View:
        results = {}
        for name, model in self._models.items():
            settings = self._policies.of(name)
            for version, model_version in model.model_versions.items():
                views = {
                    view: report_view(model, model_version, settings, self._clock, "all", view, None)
                    for view in ("raw", "served")
                }
                results[f"{name}@{version}" if version else name] = views | {
                    "alarms": [incident_view(model, incident) for incident in model_version.watch.incidents],
                    "versions": version_views(model_version)[1:],
                    "status": status_view(name, model, version, settings, self._clock),
                }
        return {"models": results}

    def served(self) -> Iterator[pl.DataFrame]:
        """One row for each prediction, in the files' order. K classes get served0 to servedK-1."""
        given_id = pl.when(~pl.col("id").str.starts_with(MADE_UP_ID)).then("id")
        # A spreadsheet would run a name that starts like a formula.
        names = pl.col("model", "id")
        is_formula = names.str.contains(r"^[=+\-@\t\r]") & ~names.str.contains(r"^-\d+$")
        as_text = pl.when(is_formula).then("'" + names).otherwise(names).name.keep()
        for part in self._served or ():
            yield part.drop("file", "line").with_columns(id=given_id).with_columns(as_text)


def _fields(rows: pl.DataFrame) -> dict[str, object]:
    segments = {c.name.removeprefix(SEGMENT): c.to_list() for c in rows if c.name.startswith(SEGMENT)}
    return {c.name: c.to_list() for c in rows if c.name in FIELD_TYPES} | {"segments": segments or None}


def _served(
    name: str, model: MonitoredModel, batch: Batch, versions: Ints, rows: pl.DataFrame
) -> list[pl.DataFrame]:
    tables = []
    for number, places, own in batch.grouped(np.where(versions >= 0, batch.events["model_version"] + 1, 0)):
        if number:
            version, width = batch.names["model_version"][number - 1], model.ledger.width
            stamped = np.zeros(len(own), ROW)
            stamped["flags"], stamped["version"] = own.events["flags"], versions[places]
            segments = model.segments.known_rows(own.events["segments"], own.names["segments"])
            predictions = Remembered(stamped, own.values.reshape(-1, width), np.empty(0), segments)
            served = model.model_versions[version].serve(predictions)
            columns = pl.DataFrame(
                served, ["served"] if width == 1 else [f"served{k}" for k in range(width)], orient="row"
            )
            ids = pl.col("id") if "id" in rows.columns else pl.lit(None, pl.String)
            key = pl.lit(f"{name}@{version}" if version else name)
            tables.append(rows[places].select("file", "line", model=key, id=ids).hstack(columns))
    return tables
