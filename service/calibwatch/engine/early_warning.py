"""Counts the positives of unsettled predictions, for a model whose labels take long, and says when to test.

As in a sequential trial, it tests only at a *look*: before the first event or tick after the step in which
enough positives have come. The model cuts its batches there, so nothing depends on how the log is read.
"""

import math
from collections.abc import Collection

import msgspec
import numpy as np

from calib_core.arrays import Bools, Floats, Ints, Records
from calib_core.nowcast import ENTRY, Cohorts, Nowcast, step_for
from calib_core.sums import ratio
from calibwatch.engine.early_refit import Outlook, end_warning, for_drift_test, look
from calibwatch.engine.join.layout import GONE
from calibwatch.engine.join.ledger import Ledger
from calibwatch.engine.labels.delays import ENOUGH
from calibwatch.engine.model_version import ROWS_AT_ONCE, ModelVersion, logits_of
from calibwatch.intake.batch import NEVER_LABELLED
from calibwatch.settings import ModelSettings

# A look waits for enough positives to tell. While labels are prompt it waits for ever more, up to this many:
# more costs a busy model less, and is slower to notice that its labels have become late.
MOST_POSITIVES_A_LOOK = 1 << 14
# Labels are late if they settle after this share of the horizon. Less keeps cohorts for more models, which
# have too few steps to be early in.
LATE_SHARE = 1 / 8
# The least evidence for a warning. Each nat more delays it by about 4%, and makes a false one e times rarer.
LEAST_NATS = 7.0


class EarlyWarning(msgspec.Struct):
    """``events`` and ``positives`` are counted from the last look. ``outlooks`` is by version number."""

    outlooks: dict[int, Outlook] = {}
    events: int = 0
    positives: int = 0
    positives_needed: int = ENOUGH
    looked_at: float = 0.0
    due_at: float = math.inf

    def nowcast_of(self, model_version: ModelVersion) -> Nowcast | None:
        outlook = self.outlooks.get(model_version.number)
        return outlook.nowcast if outlook else None

    def settings_for(self, model_version: ModelVersion, settings: ModelSettings) -> ModelSettings:
        return for_drift_test(self.outlooks.get(model_version.number), settings)

    def burst_to(self, model_version: ModelVersion) -> float:
        outlook = self.outlooks.get(model_version.number)
        return outlook.burst_to if outlook and outlook.nowcast else -math.inf

    def events_before_look(self, outcomes: Ints, clocks: Ints, settings: ModelSettings) -> int:
        """How many of these events to take before the next look. They are counted as taken."""
        positive, lacking = outcomes == 1, self.positives_needed - self.positives
        count = np.count_nonzero(positive)
        if 0 < lacking <= count:
            step, enough_at = step_for(settings.horizon), clocks[positive.nonzero()[0][lacking - 1]]
            self.due_at = min(self.due_at, float((enough_at // step + 1) * step))
        taken = len(clocks) if clocks[-1] < self.due_at else int(np.searchsorted(clocks, self.due_at))
        self.events += taken
        self.positives += int(count if taken == len(clocks) else np.count_nonzero(positive[:taken]))
        return taken

    def is_observing(self, ledger: Ledger, settings: ModelSettings) -> bool:
        return (_is_declared_late(settings) and ledger.width == 1) or self.is_running()

    def observe(
        self,
        ledger: Ledger,
        placed: Ints,
        weights: Floats,
        labels: Records,
        clocks: Ints,
        settings: ModelSettings,
    ) -> None:
        """``placed`` has the row of each event that is a new prediction. ``labels`` just came or went."""
        starts = _is_declared_late(settings) and ledger.width == 1
        events, columns = np.flatnonzero(placed >= 0), ledger.columns
        labels, made = labels[labels["outcome"] == 1], slice(len(events))
        events, places = np.append(events, labels["event"]), np.append(placed[events], labels["row"])
        flags, numbers = columns.rows["flags"][places], columns.rows["model_version"][places]
        entries = np.empty(len(events), ENTRY)
        entries["clock"], entries["predicted_at"] = clocks[events], columns.rows["time"][places]
        entries["logit"][made] = logits_of(columns.values.take(places[made], 0), flags[made])
        entries["weight"][made] = weights[events[made]]
        came = entries[made.stop :]
        came["logit"] = np.nan
        came["weight"] = labels["sign"] * (columns.weights[labels["row"]] if len(columns.weights) else 1)
        order = np.argsort(events, kind="stable")
        order = order[flags[order] & NEVER_LABELLED == 0]
        numbers = numbers[order]
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            outlook, own = self._outlook(number), entries.take(order[numbers == number])
            if outlook.nowcast and not outlook.nowcast.cohorts.suits(settings.horizon):
                outlook.nowcast = None
            if starts and outlook.nowcast is None:
                outlook.nowcast = Nowcast(Cohorts.start(settings.horizon, float(own["clock"][0])))
            if outlook.nowcast:
                outlook.nowcast.cohorts.add(own)

    def thin(self, ledger: Ledger, is_kept: Bools) -> None:
        """Only these rows stay, so each cohort expects, and is taken to have seen, their share of it."""
        for number, outlook in self.outlooks.items():
            if outlook.nowcast is None:
                continue
            cohorts = outlook.nowcast.cohorts
            counts = np.zeros((len(cohorts.squares), 2))
            for start in range(len(is_kept) - len(ledger), len(is_kept), ROWS_AT_ONCE):
                kept = is_kept[start : start + ROWS_AT_ONCE]
                rows = ledger.columns.rows[start : start + len(kept)]
                own = (rows["model_version"] == number) & (rows["flags"] & (GONE | NEVER_LABELLED) == 0)
                cells = 2 * cohorts.rows_of(rows["time"][own]) + kept[own]
                counts += np.bincount(cells, minlength=counts.size).reshape(-1, 2)
            counts[-1] = counts.sum(axis=0)
            cohorts.thin(ratio(counts[:, 1], counts.sum(axis=1), 1.0))

    def note_settled(self, number: int, predicted_at: Floats) -> None:
        outlook = self._outlook(number)
        outlook.settled_to = max(outlook.settled_to, float(predicted_at.max()))

    def look_if_due(
        self, now: float, model_versions: Collection[ModelVersion], ledger: Ledger, settings: ModelSettings
    ) -> None:
        if now < self.due_at:
            return
        spent = self.events / settings.events_per_false_alarm
        if settings.time_per_false_alarm:
            spent = min(spent, (self.due_at - self.looked_at) / settings.time_per_false_alarm)
        threshold = max(1.5 - math.log(max(spent, 1e-30)), LEAST_NATS)
        for model_version in model_versions:
            outlook = self._outlook(model_version.number)
            _start_or_stop(outlook, self.due_at, ledger.width, settings)
            if outlook.nowcast is None or self.positives < self.positives_needed:
                end_warning(outlook, model_version, now)
            elif outlook.nowcast.cohorts.is_fresh:
                look(outlook, outlook.nowcast, model_version, ledger, threshold, now, settings)
        rarer = min(2 * self.positives_needed, MOST_POSITIVES_A_LOOK)
        self.positives_needed = ENOUGH if self.is_running() else rarer
        self.events, self.positives, self.looked_at = 0, 0, self.due_at
        # A warning lapses if no positives come to bear it out.
        warns = any(each.nowcast and each.nowcast.side for each in self.outlooks.values())
        self.due_at = now + settings.horizon / 2 if warns else math.inf

    def is_running(self) -> bool:
        return any(each.nowcast for each in self.outlooks.values())

    def _outlook(self, number: int) -> Outlook:
        return self.outlooks.get(number) or self.outlooks.setdefault(number, Outlook())


def _is_declared_late(settings: ModelSettings) -> bool:
    return settings.missing_means_negative or settings.maturity >= LATE_SHARE * settings.horizon


def _start_or_stop(outlook: Outlook, at: float, width: int, settings: ModelSettings) -> None:
    """Stopping takes half the wait that starting does, so that a curve is not lost to a quiet day."""
    wait = (at - outlook.settled_to) / (LATE_SHARE * settings.horizon)
    if _is_declared_late(settings):
        return
    if width != 1 or settings.labels_are_unbiased or wait < 0.5:
        outlook.nowcast = None
    elif outlook.nowcast is None and wait > 1:
        outlook.nowcast = Nowcast(Cohorts.start(settings.horizon, at))
