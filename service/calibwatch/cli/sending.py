"""Posts a table of events in batches, as live events or as history."""

import contextlib
import time
import uuid
from collections.abc import Iterable, Sequence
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
from calibwatch.files.batches import as_it_happened, batches, in_time_order
from calibwatch.files.progress import progress_bar
from calibwatch.files.reader import IS_SCORED
from calibwatch.intake.schema import DEFAULT_MODEL
from calibwatch.settings import Settings

RETRY_PAUSES_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30)
OLD_SECONDS = 3 * 86400  # longer than a nightly or weekend export takes
Part = tuple[pl.DataFrame, bytes, dict[str, Any]]
"""Rows, their body, and the request's parameters."""


class Sender:
    def __init__(self, remote: Remote, paths: Sequence[Path], problems: Problems) -> None:
        self._remote, self._paths, self._problems = remote, paths, problems

    def send(self, table: pl.DataFrame) -> str:
        table = in_time_order(table)
        parts = ((rows, body, dict[str, Any]()) for rows, body in batches(table))
        summary = self._post_all(
            "/v1/batches", parts, table.height, "events that have an id can be sent again safely"
        )
        is_old = IS_SCORED & (pl.col("timestamp") < time.time() - OLD_SECONDS)
        if "timestamp" in table.columns and table.select(is_old.any()).item():
            self._problems.notes.append(
                "Old events were sent as if they had just happened, so their labels wait from now. "
                "To load a model's past on its own clock, send it first, with --history."
            )
        return summary

    def send_history(self, table: pl.DataFrame) -> str:
        """Each model's last event goes at the very end, so that the last request reaches them all."""
        table = as_it_happened(table, self._problems)
        if table.is_empty():
            raise CalibwatchError("no event was accepted")
        if "timestamp" not in table.columns or table["timestamp"].has_nulls():
            raise CalibwatchError("--history needs each event's time; name its column with --time")
        if "model" not in table.columns:
            table = table.with_columns(model=pl.lit(DEFAULT_MODEL))
        table = table.with_columns(pl.col("model").fill_null(DEFAULT_MODEL))
        latest = time.time() + Settings.model_fields["max_clock_skew"].default
        ends = table.filter(pl.col("timestamp") <= latest).group_by("model").agg(pl.col("timestamp").max())
        if not [model for model, end in ends.iter_rows() if self._lacks(model, end)] and ends.height:
            return "The service has this history already, and live events since."
        is_last = table["model"].is_last_distinct()
        bodies = [*batches(table.filter(~is_last))], [*batches(table.filter(is_last))]
        digest, first_row = xxh3_128(), 0
        parts: list[Part] = []
        for rows, body in (*bodies[0], *bodies[1]):
            digest.update(body)
            last = (
                {"ends_at": ends["timestamp"].max()} if len(parts) >= len(bodies[0]) and ends.height else {}
            )
            parts.append((rows, body, {"first_row": first_row} | last))
            first_row += rows.height
        named = ((rows, body, params | {"name": digest.hexdigest()}) for rows, body, params in parts)
        summary = self._post_all("/v1/history", named, table.height, "run it again to go on from there")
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
        with progress_bar("Sending", wanted=total > 100_000) as show:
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
