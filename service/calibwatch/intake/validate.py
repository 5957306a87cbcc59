"""Checks every event's sense, a column at a time, and builds the batch."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import reduce
from itertools import compress
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from calib_core.arrays import Bools, Floats, Ints
from calib_core.money import MAX_AMOUNT
from calib_core.scores import SUM_TOLERANCE
from calibwatch.intake import batch as layout
from calibwatch.intake.batch import EVENT, NO_OUTCOME, Batch, factorize, misfit_reason, misfits
from calibwatch.intake.decode import excerpt
from calibwatch.intake.keys import set_keys
from calibwatch.intake.names import model_name, segment_names, version_name
from calibwatch.intake.outcomes import (
    UNKNOWN_LABEL,
    Classes,
    class_indexes,
    contradiction,
    unknown_label_reason,
)
from calibwatch.intake.schema import MAX_CLASSES, SCORE_FIELDS, Columns
from calibwatch.intake.times import ABSENT, epoch_seconds, unreadable_reason
from calibwatch.settings import Policies

WEIGHT_RANGE = (1e-12, 1e12)
MAX_LOGIT = 1e100
EARLIEST_TIME = datetime(1700, 1, 1, tzinfo=UTC).timestamp()


class Rejection(NamedTuple):
    """``kind`` is one of a few words, fit for a metric's label; ``reason`` is for a person."""

    kind: str
    reason: str


class Rules(NamedTuple):
    """``widths`` has the known models (0 before any score).

    ``spare`` counts the known models that would give their place to a new one.
    ``look_up`` gives the widths of those among some models that exist elsewhere. It is slow, so it is called
    only where an event would otherwise be rejected on a guess.
    """

    policies: Policies
    max_models: int
    max_clock_skew_seconds: float
    widths: Mapping[str, int]
    spare: int = 0
    look_up: Callable[[list[str]], Mapping[str, int]] = lambda names: {}


class Checked(NamedTuple):
    batch: Batch
    rejections: dict[int, Rejection]


def validate(columns: Columns, rules: Rules, now: float) -> Checked:
    return _Check(columns, rules, now).run()


def event_text(columns: Columns, index: int) -> str:
    """The event as it came, near enough to find it and mend it."""
    if index in columns.malformed:
        return columns.malformed[index][1]
    event = {name: each[index] if isinstance(each, list) else each for name, each in columns.fields.items()}
    event["segments"] = dict(event.get("segments", ())) or None
    return excerpt({name: value for name, value in event.items() if value is not None})


def models_full_reason(max_models: int) -> str:
    return f"already at max_models={max_models}"


class _Check:
    def __init__(self, columns: Columns, rules: Rules, now: float) -> None:
        self.size, self.fields, malformed, self.indexes_of, self.day_first, _ = columns
        self.rules, self.now = rules, now
        self.events = np.zeros(self.size, EVENT)
        self.flags = np.zeros(self.size, np.uint8)
        self.names: dict[str, list[str]] = {}
        self.as_written = np.empty(0, layout.KEY)
        self.rejections = {index: Rejection("malformed", reason) for index, (reason, _) in malformed.items()}

    def run(self) -> Checked:
        self.read_names("model", model_name)
        self.read_names("model_version", version_name)
        self.read_names("segments", segment_names)
        values = self.read_scores()
        declared = self.rules.policies.classes_of(self.names["model"])
        self.read_outcomes(declared)
        self.read_ids()
        self.read_times()
        self.read_options()
        self.check_class_count(declared)
        self.check_against_models()
        self.events["flags"] = self.flags
        batch = Batch(self.events, values, self.names, self.as_written, self.read_amounts())
        return Checked(batch.rejecting(self.rejections), dict(sorted(self.rejections.items())))

    def reject(self, bad: Bools, kind: str, reason: str | Callable[[int], str]) -> None:
        for index in bad.nonzero()[0].tolist():
            if index not in self.rejections:
                self.rejections[index] = Rejection(kind, reason if isinstance(reason, str) else reason(index))

    def distinct(self, field: str) -> tuple[Ints, list[Any]]:
        column = self.fields.get(field)
        if not isinstance(column, list):
            return np.zeros(self.size, np.uint32), [column]
        places, table = factorize(column)
        if field == "segments" and any(value in (0, 1) for pairs in table for _, value in pairs):
            return layout.factorize_as_written(column)
        return places, table

    def numbers(self, column: list[Any]) -> tuple[Floats, Bools]:
        """A column's numbers, and which of them were given: a NaN was, a null was not."""
        numbers = layout.floats_of(column)
        given = ~np.isnan(numbers)
        if not given.all() and column.count(None) != self.size - given.sum():
            given = np.array([value is not None for value in column], bool)
        return numbers, given

    def instants(self, field: str) -> tuple[Floats, Bools]:
        """A column of times in epoch seconds, and which of them were given."""
        column = self.fields[field]
        times = epoch_seconds(column, self.day_first)
        given = ~np.isnan(times)
        if not given.all() and column.count(None) != self.size - given.sum():
            bad = ~given & np.array([value not in ABSENT for value in column], bool)
            self.reject(bad, "timestamp", lambda i: unreadable_reason(field, column[i]))
        return times, given

    def read_names(self, field: str, clean: Callable[[Any], str]) -> None:
        places, table = self.distinct(field)
        reasons: dict[int, str] = {}
        for place, name in enumerate(table):
            try:
                table[place] = clean(name)
            except ValueError as error:
                table[place], reasons[place] = "", f"{field}: {error}"
        if reasons:
            self.reject(np.isin(places, list(reasons)), "name", lambda i: reasons[int(places[i])])
        merged, self.names[field] = factorize(table)
        if len(table) > 1:
            self.events[field] = merged[places]

    def read_scores(self) -> Floats:
        widths = np.zeros(self.size, np.int64)
        parts = []
        for field in (name for name in SCORE_FIELDS if name in self.fields):
            own_widths, values = self.vectors(field) if field.endswith("s") else self.scalars(field)
            taken = widths > 0
            self.reject(taken & (own_widths > 0), "score", f"give only one of {', '.join(SCORE_FIELDS)}")
            if taken.any():
                values, own_widths = values[~np.repeat(taken, own_widths)], np.where(taken, 0, own_widths)
            if field.startswith("logit"):
                self.flags |= (own_widths > 0) * np.uint8(layout.IS_LOGIT)
            widths += own_widths
            parts.append((own_widths, values))
        self.events["width"] = widths
        if len(parts) == 1:
            return parts[0][1]
        merged = np.empty(widths.sum())
        for own_widths, values in parts:
            merged[np.repeat(own_widths > 0, widths)] = values
        return merged

    def scalars(self, field: str) -> tuple[Ints, Floats]:
        numbers, given = self.numbers(self.fields[field])
        allowed, valid = _allowed_values(field, numbers)
        self.reject(given & ~valid, "score", lambda i: f"{field} must be {allowed}, got {numbers[i]}")
        return given.astype(np.int64), numbers[given]

    def vectors(self, field: str) -> tuple[Ints, Floats]:
        column = self.fields[field]
        widths = np.array([-1 if row is None else len(row) for row in column], np.int64)
        usable = (widths >= 2) & (widths <= MAX_CLASSES)
        reason = f"{field} needs 2 to {MAX_CLASSES} values; a binary model's one value goes in {field[:-1]}"
        self.reject((widths >= 0) & ~usable, "score", reason)
        widths[~usable] = 0
        values = layout.floats_of(reduce(iadd, compress(column, usable.tolist()), []))
        starts = (np.cumsum(widths) - widths)[usable]
        allowed, valid = _allowed_values(field, values)
        bad = np.zeros(self.size, bool)
        if not valid.all():
            bad[usable] = ~np.logical_and.reduceat(valid, starts)
            self.reject(bad, "score", f"each of {field} must be {allowed}")
            values[~valid] = 0
        if field == "scores" and len(values):
            sums = np.ones(self.size)
            sums[usable] = np.add.reduceat(values, starts)
            bad = np.abs(sums - 1) > SUM_TOLERANCE + 1e-13  # inside the library's own margin
            self.reject(bad, "score", lambda i: f"scores must sum to 1 within 0.01, got {sums[i]:.6g}")
        return widths, values

    def read_outcomes(self, declared: list[Classes]) -> None:
        column, models = self.fields.get("outcome"), self.events["model"]
        if self.indexes_of is not None:
            for place, classes in enumerate(declared):
                if reason := contradiction(self.indexes_of, classes):
                    self.reject(models == place, "outcome", reason)
            declared = [()] * len(declared)
        self.events["outcome"] = NO_OUTCOME
        if column:
            outcomes = self.events["outcome"] = class_indexes(column, models, declared)
            unknown = outcomes == UNKNOWN_LABEL
            self.reject(unknown, "outcome", lambda i: unknown_label_reason(column[i], declared[models[i]]))
        self.reject(
            (self.events["outcome"] == NO_OUTCOME) & (self.events["width"] == 0),
            "incomplete",
            f"an event needs an outcome, or one of {', '.join(SCORE_FIELDS)}",
        )

    def read_ids(self) -> None:
        if self.fields.get("id"):
            has_id, rounded, self.as_written = set_keys(self.fields["id"], self.events)
            self.flags |= has_id * np.uint8(layout.HAS_ID)
            for index in rounded:
                reason = f"id {self.fields['id'][index]} has lost digits in a float; send ids as text"
                self.rejections.setdefault(index, Rejection("malformed", reason))
        has_outcome, has_score = self.events["outcome"] != NO_OUTCOME, self.events["width"] > 0
        if "expects_outcome" in self.fields:
            never = np.array([each is False for each in self.fields["expects_outcome"]], bool)
            self.flags[never & has_score & ~has_outcome] |= layout.NEVER_LABELLED
        needs_no_id = (has_outcome & has_score) | (self.flags & (layout.HAS_ID | layout.NEVER_LABELLED) > 0)
        self.reject(~needs_no_id, "incomplete", "a prediction or an outcome that comes alone needs an id")

    def read_times(self) -> None:
        """``outcome_timestamp`` dates an outcome that comes alone, and a pair that has no other time."""
        self.events["time"] = self.now
        dated = np.zeros(self.size, bool)
        if self.fields.get("timestamp") is not None:
            times, dated = self.checked_times("timestamp")
            self.events["time"] = np.where(dated, times, self.now)
        if self.fields.get("outcome_timestamp") is not None:
            known, given = self.checked_times("outcome_timestamp")
            given &= (self.events["outcome"] != NO_OUTCOME) & np.isfinite(known)
            replaces = given & ~(dated & (self.events["width"] > 0))
            self.events["time"][replaces], dated = known[replaces], dated | given
            lags = np.floor(known[given]) - np.floor(self.events["time"][given])
            self.events["outcome_lag"][given] = np.nan_to_num(lags).clip(0, 2**31 - 1)
        self.flags |= dated * np.uint8(layout.TIME_STATED)

    def checked_times(self, field: str) -> tuple[Floats, Bools]:
        times, given = self.instants(field)
        skew = self.rules.max_clock_skew_seconds
        self.reject(
            times > self.now + skew,
            "timestamp",
            f"{field} is over max_clock_skew={skew:g} s in the future; a number must be an epoch time",
        )
        self.reject(given & ~(times >= EARLIEST_TIME), "timestamp", f"{field} is not a time since 1700")
        return times, given

    def read_options(self) -> None:
        self.events["weight"] = 1.0
        if "weight" in self.fields:
            weights, given = self.numbers(self.fields["weight"])
            low, high = WEIGHT_RANGE
            valid = (weights >= low) & (weights <= high)
            self.reject(
                given & ~valid, "weight", lambda i: f"weight must be {low} to {high:g}, got {weights[i]}"
            )
            self.events["weight"] = np.where(valid, weights, 1.0)
        places, versions = self.distinct("calibrator_version")
        table = [
            layout.CURRENT_VERSION if v is None else v if 0 <= v < 2**31 else 2**31 - 1 for v in versions
        ]
        self.events["calibrator_version"] = np.array(table, np.int32).take(places)
        if versions != [None] or "offsets_applied" in self.fields:
            # Whoever names a version and says no more, as 0.1.0's client does, knows nothing of offsets.
            is_base = self.events["calibrator_version"] != layout.CURRENT_VERSION
            places, answers = self.distinct("offsets_applied")
            said = np.array([-1 if each is None else each for each in answers], np.int8).take(places)
            self.flags |= np.where(said < 0, is_base, said == 0) * np.uint8(layout.WITHOUT_OFFSETS)

    def read_amounts(self) -> Floats:
        if not (column := self.fields.get("amount")):
            return np.empty(0)
        try:
            amounts, given = self.numbers(column)
        except (TypeError, ValueError, OverflowError):
            amounts, given = self.numbers([_number_or_nan(each) for each in column])
        given &= self.events["width"] > 0
        amounts[~((amounts >= 0) & (amounts <= MAX_AMOUNT))] = np.nan
        return np.where(given, amounts, 0.0) if given.any() else np.empty(0)

    def check_class_count(self, declared: list[Classes]) -> None:
        """A stray event must not fix a new model's shape against its declared classes."""
        if any(declared):
            counts, widths = np.take(list(map(len, declared)), self.events["model"]), self.events["width"]
            self.reject(
                (counts > 0) & (widths > 0) & (np.maximum(widths, 2) != counts),
                "shape",
                lambda i: f"this model declares {counts[i]} classes, and the event has {widths[i]} score(s)",
            )

    def check_against_models(self) -> None:
        """What the engine would refuse later, as far as this worker knows, so that the sender hears of it."""
        places = self.events["model"]
        self.check_room_for_models()
        widths, is_fixed = self.model_widths()
        own = widths.take(places)
        if (wrong := misfits(self.events, own)).any():
            # The engine rewrites one score as two, or two as one, for a model that has the other form.
            is_other_form = is_fixed.take(places) & (self.events["width"] * own == 2)
            wrong &= ~is_other_form | (self.events["outcome"] >= 2)
            self.reject(wrong, "shape", lambda i: misfit_reason(self.events[i], own[i]))

    def accepted(self) -> Bools:
        accepted = np.ones(self.size, bool)
        accepted[list(self.rejections)] = False
        return accepted

    def check_room_for_models(self) -> None:
        """Only an accepted event takes a place."""
        models, places, rules = self.names["model"], self.events["model"], self.rules
        room = max(rules.max_models + rules.spare - len(rules.widths), 0)
        new = [place for place, name in enumerate(models) if name and name not in rules.widths]
        if len(new) > room:
            counts = np.bincount(places[self.accepted()], minlength=len(models))
            elsewhere = rules.look_up([models[place] for place in new if counts[place]])
            excess = [place for place in new if counts[place] and models[place] not in elsewhere][room:]
            self.reject(np.isin(places, excess), "limit", models_full_reason(rules.max_models))
            for place in excess:
                models[place] = ""

    def model_widths(self) -> tuple[Ints, Bools]:
        """And which were known. The others are those of most of their events: a stray must not decide."""
        models, places = self.names["model"], self.events["model"]
        known = np.array([self.rules.widths.get(name, 0) for name in models], np.int64)
        widths, is_fixed = known.copy(), known > 0
        if not known.all():
            accepted = self.accepted()
            scored = (accepted & (self.events["width"] > 0)).nonzero()[0]
            for first, place in layout.first_appearances(places[scored], len(models)):
                widths[place] = widths[place] or self.events["width"][scored[first]]
            in_doubt = np.unique(
                places[accepted & misfits(self.events, np.where(known, 0, widths).take(places))]
            )
            elsewhere = self.rules.look_up([models[place] for place in in_doubt]) if len(in_doubt) else {}
            for place in in_doubt:
                own = self.events["width"][scored[places[scored] == place]]
                widths[place] = elsewhere.get(models[place]) or own[np.bincount(own)[own].argmax()]
                is_fixed[place] = bool(elsewhere.get(models[place]))
        return widths, is_fixed


def _number_or_nan(value: Any) -> float | None:
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _allowed_values(field: str, values: Floats) -> tuple[str, Bools]:
    if field.startswith("logit"):
        return "a finite number", np.abs(values) <= MAX_LOGIT
    return "a probability from 0 to 1", (values >= 0) & (values <= 1)
