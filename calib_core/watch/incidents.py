"""Turns the detectors' flags into incidents: one for each change, open until the map is right again."""

import math

import msgspec
import numpy as np

from calib_core.watch.detector import Finding
from calib_core.watch.directions import UP, describe
from calib_core.watch.judge import Judge
from calib_core.watch.records import Incident

MOST_CLEARED = 100


class Incidents(msgspec.Struct):
    width: int
    all: list[Incident] = []
    opened: int = 0
    # The overall drift last seen: where it began, and the row at which it was last cleared.
    changed_row: int = 0
    cleared_row: int = 0

    def open(self, kind: str) -> list[Incident]:
        return [each for each in self.all if each.kind == kind and each.cleared_at is None]

    def follow_drift(self, judge: Judge, at: float) -> bool:
        """True if the overall alarm has just gone on or off."""
        standing, row = self.open("drift"), int(judge.step["row"])
        if judge.alarmed == bool(standing):
            return False
        if standing:
            standing[0].cleared_at, self.cleared_row = at, row
            return True
        finding = judge.overall.finding(0)
        incident = self._of_finding(finding, row, at, None)
        last = next((each for each in reversed(self.all) if each.kind == "drift"), None)
        # A ramp outgrows each refit. If the calm was shorter than the new error took to show, and the
        # error is of the same kind, the old change is still going on.
        brief_calm = finding.row - self.cleared_row < row - finding.row
        if last and brief_calm and last.direction == incident.direction:
            last.cleared_at = None
        else:
            self._add(incident)
        self.changed_row = finding.row
        return True

    def follow_segments(self, judge: Judge, at: float) -> None:
        standing = {each.segment: each for each in self.open("segment")}
        for number in np.flatnonzero(judge.segments.groups["alarmed"]).tolist():
            if standing.pop(number, None) is None:
                finding = judge.segments.finding(number)
                self._add(self._of_finding(finding, int(judge.step["row"]), at, number))
        for incident in standing.values():
            incident.cleared_at = at

    def follow_ranking(self, judge: Judge, at: float) -> None:
        standing, ranking = self.open("retrain"), judge.ranking
        if standing and not ranking["lost"]:
            standing[0].cleared_at = at
        elif ranking["lost"] and not standing:
            gini = float(ranking["run_gini"])
            reversed_ = gini < -3 / math.sqrt(ranking["run_information"])
            auc = round((1 + gini) / 2, 3)
            best_auc = round((1 + float(ranking["best"])) / 2, 3) if ranking["best"] > 0 else None
            what = "rank the outcomes the wrong way round" if reversed_ else "hardly tell the outcomes apart"
            reason = f"the scores {what} (AUC {auc:.2f}), which no refit can mend: retrain the model"
            direction = "reversed_ranking" if reversed_ else "lost_resolution"
            size = {"auc": auc, "best_auc": best_auc}
            self._add(Incident("retrain", at, float(ranking["run_at"]), reason, direction, size))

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
        kind = "drift" if segment is None else "segment"
        return Incident(kind, at, finding.at, reason, direction, size, segment, class_index)

    def _add(self, incident: Incident) -> None:
        self.all.append(incident)
        self.opened += 1
        cleared = [each for each in self.all if each.cleared_at is not None]
        if len(cleared) > MOST_CLEARED:
            self.all.remove(cleared[0])
