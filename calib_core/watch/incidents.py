"""Turns the detectors' flags into incidents: one for each change, open until the map is right again."""

import math

import msgspec
import numpy as np

from calib_core.watch.detector import Finding
from calib_core.watch.directions import UP, describe
from calib_core.watch.judge import Judge
from calib_core.watch.records import Incident

MOST_CLEARED = 100
SAME_DIRECTION_PATIENCE = 3


class Incidents(msgspec.Struct):
    width: int
    all: list[Incident] = []
    opened: int = 0
    # By segment, with 0 for the model as a whole.
    cleared_rows: dict[int, int] = {}

    def open(self, kind: str) -> list[Incident]:
        return [each for each in self.all if each.kind == kind and each.cleared_at is None]

    def follow_drift(self, judge: Judge, at: float) -> bool:
        """True if the overall alarm has just gone on or off."""
        standing, row = self.open("drift"), int(judge.step["row"])
        if judge.alarmed == bool(standing):
            return False
        if standing:
            self._clear(standing[0], row, at)
        else:
            self._raise(judge.overall.finding(0), row, at, None)
        return True

    def follow_segments(self, judge: Judge, at: float) -> None:
        standing, row = {each.segment: each for each in self.open("segment")}, int(judge.step["row"])
        for number in np.flatnonzero(judge.segments.groups["alarmed"]).tolist():
            if standing.pop(number, None) is None:
                self._raise(judge.segments.finding(number), row, at, number)
        for incident in standing.values():
            self._clear(incident, row, at)

    def follow_ranking(self, judge: Judge, at: float) -> bool:
        """True if the scores have just regained their ranking."""
        standing, ranking = self.open("retrain"), judge.ranking
        if standing and not ranking["lost"]:
            standing[0].cleared_at = at
            return True
        if ranking["lost"] and not standing:
            gini = float(ranking["run_gini"])
            reversed_ = gini < -3 / math.sqrt(ranking["run_information"])
            auc = round((1 + gini) / 2, 3)
            best_auc = round((1 + float(ranking["best"])) / 2, 3) if ranking["best"] > 0 else None
            what = "rank the outcomes the wrong way round" if reversed_ else "hardly tell the outcomes apart"
            reason = f"the scores {what} (AUC {auc:.2f}), which no refit can mend: retrain the model"
            direction = "reversed_ranking" if reversed_ else "lost_resolution"
            size = {"auc": auc, "best_auc": best_auc}
            self._add(Incident("retrain", at, float(ranking["run_at"]), reason, direction, size))
        return False

    def _clear(self, incident: Incident, row: int, at: float) -> None:
        incident.cleared_at, self.cleared_rows[incident.segment or 0] = at, row

    def _raise(self, finding: Finding, row: int, at: float, segment: int | None) -> None:
        """Reopen the last incident if the calm since then was short for an error so slow to show.

        That is how a ramp looks, which outgrows each refit, and a small error that hovers at the limit.
        """
        new = self._of_finding(finding, row, at, segment)
        last = next(
            (each for each in self.all[::-1] if (each.kind, each.segment) == (new.kind, segment)), None
        )
        if last is not None:
            patience = SAME_DIRECTION_PATIENCE if last.direction == new.direction else 1
            if finding.row - self.cleared_rows[segment or 0] < patience * (row - finding.row):
                last.cleared_at = None
                return
        self._add(new)

    def _of_finding(self, finding: Finding, row: int, at: float, segment: int | None) -> Incident:
        direction, words, class_index = describe(self.width, finding.direction, finding.side)
        error = finding.logit_error
        where = "" if segment is None else " in this segment"
        reason = f"the served probabilities are {words}{where}, by about {error:.2f} on the logit"
        size = {
            "logit_error": round(error if finding.side == UP else -error, 3),
            "odds_ratio": round(math.exp(error if finding.side == UP else -error), 3),
            "rows_to_alarm": row - finding.row,
        }
        return Incident(
            "drift" if segment is None else "segment",
            at,
            finding.at,
            reason,
            direction,
            size,
            segment,
            class_index,
        )

    def _add(self, incident: Incident) -> None:
        self.all.append(incident)
        self.opened += 1
        cleared = [each for each in self.all if each.cleared_at is not None]
        if len(cleared) > MOST_CLEARED:
            self.all = [each for each in self.all if each is not cleared[0]]
