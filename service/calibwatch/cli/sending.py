"""Posts a table of events in batches, as live events or as history."""

import contextlib
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
from xxhash import xxh3_128

from calibwatch.cli.remote import Remote
from calibwatch.errors import CalibwatchError, OverloadedError, UnavailableError
from calibwatch.files import Problems
from calibwatch.files.batches import batches
from calibwatch.files.ordering import as_it_happened, dated, in_time_order
from calibwatch.files.progress import LONG_ROWS, progress_bar, tracked
from calibwatch.files.reader import IS_SCORED
from calibwatch.files.spool import Sorted, Spool, slices
from calibwatch.intake.schema import DEFAULT_MODEL
from calibwatch.settings import Settings

RETRY_PAUSES_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30)
OLD_SECONDS = 3 * 86400  # longer than a nightly or weekend export takes
Part = tuple[pl.DataFrame, bytes, dict[str, Any]]
"""Rows, their body, and the request's parameters."""


class Sender:
    def __init__(self, remote: Remote, paths: Sequence[Path], problems: Problems) -> None:
        self._remote, self._paths, self._problems = remote, paths, problems

    def send(self, table: Spool) -> str:
        parts = ((rows, body, dict[str, Any]()) for rows, body in batches(in_time_order(table)))
        summary = self._post_all(
            "/v1/batches", parts, table.height, "events that have an id can be sent again safely"
        )
        is_old = IS_SCORED & (pl.col("timestamp") < time.time() - OLD_SECONDS)
        if "timestamp" in table.empty.columns and any(part.select(is_old.any()).item() for part in table):
            self._problems.notes.append(
                "Old events were sent as if they had just happened, so their labels wait from now. "
                "To load a model's past on its own clock, send it first, with --history."
            )
        return summary

    def send_history(self, table: Spool) -> str:
        events = as_it_happened(table, self._problems)
        if not events.height:
            raise CalibwatchError("no event was accepted")
        name, models = _survey(events)
        ends = models.drop_nulls("end").select("model", "end")
        if not [model for model, end in ends.iter_rows() if self._lacks(model, end)] and ends.height:
            return "The service has this history already, and live events since."
        parts = _history_parts(events, name, models)
        summary = self._post_all("/v1/history", parts, events.height, "run it again to go on from there")
        for model in ends["model"]:  # a question is answered once its model has caught up
            with contextlib.suppress(CalibwatchError):
                self._remote.request("GET", f"/v1/models/{quote(model, safe='')}")
        return summary

    def _lacks(self, model: str, end: float) -> bool:
        """Whether history may be new to the model. Refuses if so and it is too late for that."""
        status = self._statuses.get(model)
        if status is None or not status["counts"]["received"]:
            return True
        history = status["history"]
        if history and not history["is_live"]:
            return True
        if history and end < datetime.fromisoformat(history["until"]).timestamp() + 1:
            return False
        raise CalibwatchError(
            f"model {model!r} already has live events, and history must come before them. Run `calibwatch "
            "delete` on it and send everything so far as history, or load it under another --model-name"
        )

    @cached_property
    def _statuses(self) -> dict[str, Any]:
        try:
            return {each["model"]: each for each in self._remote.request("GET", "/v1/models")["models"]}
        except CalibwatchError as error:  # the ingest token cannot read
            self._problems.notes.append(
                f"A model that has live events keeps history out, as dead letters. Could not check: {error}"
            )
            return {}

    def _post_all(self, path: str, parts: Iterable[Part], total: int, advice: str) -> str:
        accepted = done = 0
        with progress_bar("Sending", wanted=total > LONG_ROWS) as show:
            for rows, body, params in parts:
                try:
                    answer = self._post(path, body, params | {"indexes_of": self._problems.classes})
                except CalibwatchError as error:
                    progress = f" (stopped after {done:,} of {total:,} rows; {advice})"
                    raise CalibwatchError(f"{error}{progress if done else ''}") from None
                accepted += answer["accepted"]
                for rejected in answer["rejected"]:
                    row = rejected["index"]
                    self._problems.add(self._paths[rows["file"][row]], rows["line"][row], rejected["reason"])
                done += rows.height
                show(done / total)
        if not accepted:
            raise CalibwatchError("no event was accepted")
        return f"The service accepted {accepted:,} event{'s' * (accepted > 1)}."

    def _post(self, path: str, body: bytes, params: dict[str, Any]) -> Any:
        """Every try has the same key, so a batch whose answer was lost counts once."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
        post = partial(self._remote.request, "POST", path, content=body, headers=headers, params=params)
        for pause in RETRY_PAUSES_SECONDS:
            try:
                return post()
            except (OverloadedError, UnavailableError):
                time.sleep(pause)
        return post()


def _numbered(events: Sorted) -> Iterator[pl.DataFrame]:
    first_row, model = 0, pl.coalesce(pl.selectors.by_name("model", require_all=False), pl.lit(DEFAULT_MODEL))
    for part in dated(events):
        if "timestamp" not in part.columns or part["timestamp"].has_nulls():
            raise CalibwatchError("--history needs each event's time; name its column with --time")
        yield part.with_columns(model=model).with_row_index("row", first_row)
        first_row += part.height


def _survey(events: Sorted) -> tuple[str, pl.DataFrame]:
    """The history's name, and for each model its last ``row`` and the time at which it ends."""
    digest, models, times = xxh3_128(), [], pl.col("timestamp")
    latest = time.time() + Settings.model_fields["max_clock_skew"].default
    for part in tracked("Checking", slices(_numbered(events), LONG_ROWS), events.height):
        for _, body in batches([part.drop("row")]):
            digest.update(body)
        models.append(
            part.group_by("model").agg(pl.col("row").max(), end=times.filter(times <= latest).max())
        )
    return digest.hexdigest(), pl.concat(models).group_by("model").max()


def _history_parts(events: Sorted, name: str, models: pl.DataFrame) -> Iterator[Part]:
    """Each model's last event goes at the very end, so that the last request reaches them all."""
    is_last, lasts = pl.col("row").is_in(models["row"].implode()), Spool()

    def earlier() -> Iterator[pl.DataFrame]:
        for part in _numbered(events):
            lasts.add(part.filter(is_last).drop("row"))
            yield part.filter(~is_last).drop("row")

    first_row, ends_at = 0, models["end"].max()
    for parts in (earlier(), lasts):
        more = {"ends_at": ends_at} if parts is lasts and ends_at is not None else {}
        for rows, body in batches(parts):
            yield rows, body, {"name": name, "first_row": first_row} | more
            first_row += rows.height
