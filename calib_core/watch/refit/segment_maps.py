"""Which dimensions have offsets learned, and when these are worth a new version."""

import msgspec
import numpy as np

from calib_core.arrays import Floats, first
from calib_core.calibrators.offsets import Offsets
from calib_core.watch.blocks import Rows
from calib_core.watch.numbering import SegmentNumbers
from calib_core.watch.records import Evidence, OffsetsGain, WatchPolicy
from calib_core.watch.refit import offsets
from calib_core.watch.refit.gate import SAME_MAP
from calib_core.watch.refit.leads import Lead
from calib_core.watch.refit.offsets import INFORMATION, MIXTURE, Learner, Round

# In nats: what new offsets must be expected to gain. Less makes more versions, and fresher ones.
VERSION_COST = 1.0


class SegmentMaps(msgspec.Struct):
    """What is learned adds to the *anchor*: the offsets of the map that an operator last chose, if any.

    ``dimensions`` are those of ``calibrate_by``. Without it they are those that have drifted, which are
    learned only to say what the setting would gain. ``regret`` is up to ``reviewed_at``, in information.
    """

    learner: Learner | None = None
    dimensions: list[str] = []
    regret: float = 0.0
    reviewed_at: float = 0.0
    is_due: bool = False

    def choose(self, dimensions: list[str], width: int) -> None:
        self.dimensions = dimensions
        self.learner = (self.learner or Learner.start(width)) if dimensions else None

    def restart(self, width: int, *, has_new_anchor: bool) -> None:
        """Offsets must earn their lead anew. What was learned still holds if it adds to the same anchor."""
        self.note_version()
        if self.learner and not has_new_anchor:
            self.learner.lead[:] = 0
        else:
            self.learner = None
            self.choose(self.dimensions, width)

    def follow(self, rows: Rows, low: int, high: int, weights: Floats, names: SegmentNumbers) -> None:
        if not self.learner:
            return
        chosen = names.within(tuple(self.dimensions))
        needed = max(len(chosen), int(rows.segments[low:high].max(initial=0)) + 1)
        if needed > len(self.learner.segments):
            self.learner = self.learner.with_room(needed)
        self.learner.segments["is_learned"][: len(chosen)] = chosen
        offsets.follow(self.learner, rows, low, high, weights)

    def forget(self, numbers: list[int]) -> None:
        if self.learner:
            self.learner.forget(
                np.array([each for each in numbers if each < len(self.learner.segments)], int)
            )

    def wanted(self, anchor: Offsets | None, names: SegmentNumbers, policy: WatchPolicy) -> Offsets | None:
        table = self._earned(policy)
        learned = None if table is None else Offsets.from_table(table, names.numbers)
        return learned.plus(anchor) if learned and anchor else learned or anchor

    def review(
        self,
        current: Offsets | None,
        anchor: Offsets | None,
        names: SegmentNumbers,
        policy: WatchPolicy,
        now: float,
    ) -> None:
        """``now`` is in information. Offsets of a dimension that has left ``calibrate_by`` must go."""
        allowed = {*policy.calibrate_by, *(anchor.by_dimension if anchor else ())}
        elapsed, self.reviewed_at = now - self.reviewed_at, now
        self.is_due = current is not None and not allowed.issuperset(current.by_dimension)
        if self.is_due or not (self.learner and policy.calibrate_by):
            return
        sums, earned = self.learner.sums, self._earned(policy)
        gap = np.zeros(sums.shape[:2]) if earned is None else earned.reshape(sums.shape[:2])
        for sign, each in (1, anchor), (-1, current):
            if each:
                table = names.table(each)[: len(gap)]
                gap[: len(table)] += sign * table.reshape(len(table), -1)
        information = sums[:, :, 1, INFORMATION] * self.learner.segments["is_learned"][:, None]
        excess = float((information * (gap**2 - (SAME_MAP * policy.tolerance) ** 2).clip(0)).sum())
        traffic = float(information.sum()) / len(self.dimensions)
        self.regret = self.regret + elapsed * excess / traffic / 2 if excess else 0.0
        self.is_due = self.regret >= VERSION_COST

    def note_version(self) -> None:
        self.regret, self.is_due = 0.0, False

    def gain(self) -> OffsetsGain | None:
        """None until they have a clear lead over no offsets."""
        if not (self.learner and first(self.learner.lead, Lead).is_clear):
            return None
        own = first(self.learner.round, Round)
        return OffsetsGain(self.dimensions, own.gain / own.rows_scored, round(own.rows_scored))

    def evidence(self) -> Evidence:
        gain = self.gain()
        return {"offsets_gain": round(gain.log_loss, 6), "offsets_pairs": gain.pairs} if gain else {}

    def _earned(self, policy: WatchPolicy) -> Floats | None:
        """By segment number, without those that are too small to matter."""
        if not (self.learner and policy.calibrate_by and self.gain()):
            return None
        table = self.learner.points[MIXTURE].reshape(self.learner.sums.shape[:2])
        matters = np.abs(table).max(axis=1) >= SAME_MAP * policy.tolerance
        earned: Floats = table * (matters & self.learner.segments["is_learned"])[:, None]
        return earned[:, 0] if earned.shape[1] == 1 else earned
