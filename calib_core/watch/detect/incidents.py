"""The incidents of one model version: one for each change, open until the map is right again."""

import copy
import math
from typing import Final, NamedTuple

import msgspec

from calib_core.watch.detect.ranking import Ranking
from calib_core.watch.records import Evidence, Incident, IncidentChange, News

MOST_CLEARED = 100
# An alarm that returns within this many times its own delay is the same incident. More merges real changes.
PATIENCE = 3


class Cause(NamedTuple):
    """``row`` and ``at`` are where it began."""

    direction: str
    class_index: int | None
    logit_error: float
    row: int
    at: float
    words: str


class Incidents(msgspec.Struct, dict=True):
    """Segment 0 is the model as a whole. ``rows`` has where each one's incident last opened or cleared."""

    all: list[Incident] = []
    opened: int = 0
    rows: dict[int, int] = {}

    def __post_init__(self) -> None:
        self.news: list[News] = []

    def standing(self, kind: str) -> list[Incident]:
        return [each for each in self.all if each.kind == kind and each.cleared_at is None]

    def raise_(self, cause: Cause, segment: int, row: int, at: float) -> None:
        """Reopen the last incident if it went the same way, and the calm was short for so slow an error.

        That is how a ramp looks, which outgrows each refit, and a small error that hovers at the limit.
        """
        size = size_of(cause.logit_error) | {"rows_to_alarm": row - cause.row}
        kind: Final = "segment" if segment else "drift"
        where = segment or None
        new = Incident(kind, at, cause.at, cause.words, cause.direction, size, where, cause.class_index)
        last = next((each for each in reversed(self.all) if (each.kind, each.segment) == (kind, where)), None)
        calm_rows = cause.row - self.rows.get(segment, -math.inf)
        if last and _same_way(last, cause) and calm_rows < PATIENCE * (row - cause.row):
            last.cleared_at = None
            self.news.append(IncidentChange(at, "reopened", copy.copy(last)))
        else:
            self.add(new)
        self.rows[segment] = row

    def turns(self, incident: Incident, cause: Cause) -> bool:
        """Whether an error that began since the incident did goes another way."""
        return cause.row >= self.rows.get(incident.segment or 0, 0) and not _same_way(incident, cause)

    def clear(self, incident: Incident, row: int, at: float) -> None:
        self.rows[incident.segment or 0] = row
        self.end(incident, at)

    def end(self, incident: Incident, at: float) -> None:
        incident.cleared_at = at
        self.news.append(IncidentChange(at, "cleared", copy.copy(incident)))

    def follow_ranking(self, ranking: Ranking, at: float) -> None:
        standing = self.standing("retrain")
        if standing and not ranking.is_lost:
            self.end(standing[0], at)
        elif ranking.is_lost and not standing:
            reversed_ = ranking.run_gini < -3 / math.sqrt(ranking.run_information)
            auc = round(float(1 + ranking.run_gini) / 2, 3)
            best_auc = round(float(1 + ranking.best) / 2, 3) if ranking.best > 0 else None
            what = "rank the outcomes the wrong way round" if reversed_ else "hardly tell the outcomes apart"
            reason = f"the scores {what} (AUC {auc:.2f}), which no refit can mend: retrain the model"
            direction = "reversed_ranking" if reversed_ else "lost_resolution"
            size = {"auc": auc, "best_auc": best_auc}
            self.add(Incident("retrain", at, float(ranking.run_at), reason, direction, size))

    def add(self, incident: Incident) -> None:
        self.all.append(incident)
        self.news.append(IncidentChange(incident.at, "opened", copy.copy(incident)))
        if incident.cleared_at is not None:
            self.end(incident, incident.cleared_at)
        self.opened += incident.kind != "early_warning"
        cleared = [each for each in self.all if each.cleared_at is not None]
        if len(cleared) > MOST_CLEARED:
            self.all = [each for each in self.all if each is not cleared[0]]


def size_of(logit_error: float) -> Evidence:
    return {"logit_error": round(logit_error, 3), "odds_ratio": round(math.exp(logit_error), 3)}


def _same_way(incident: Incident, cause: Cause) -> bool:
    return (incident.direction, incident.class_index) == (cause.direction, cause.class_index)
