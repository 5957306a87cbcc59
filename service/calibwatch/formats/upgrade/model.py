"""Upgrades a model's head."""

import math

from calibwatch.formats.convert import carried
from calibwatch.formats.upgrade.ledger import upgrade_ledger_head, upgrade_queue_head
from calibwatch.formats.upgrade.watch import upgrade_score_watch, upgrade_watch
from calibwatch.formats.v1 import model as v1
from calibwatch.formats.v2 import model as v2
from calibwatch.formats.v2.early_warning import EarlyWarning
from calibwatch.formats.v2.labels import LoadedHistory


def upgrade_model_head(old: v1.ModelHead) -> v2.ModelHead:
    now = int(old.ledger.state["clock"][0])
    return carried(
        old,
        v2.ModelHead,
        ledger=upgrade_ledger_head(old),
        model_versions={name: _model_version_head(old, line) for name, line in old.lines.items()},
        early=EarlyWarning({}, events=0, positives=0, positives_needed=16, looked_at=0.0, due_at=math.inf),
        segments=carried(old.segments, v2.SegmentTable, young=dict.fromkeys(old.segments.numbers, (0, now))),
        warnings={},
        thinned_by=None,
        history=LoadedHistory("", -1, -math.inf, -math.inf, is_loading=False),
    )


def _model_version_head(model: v1.ModelHead, old: v1.LineHead) -> v2.ModelVersionHead:
    return carried(
        old,
        v2.ModelVersionHead,
        watch=upgrade_watch(old.watch),
        scores=upgrade_score_watch(old.scores),
        queue=upgrade_queue_head(model, old),
        created_at=old.watch.mender.registry.versions[0].at,
        shown=int(model.ledger.lines["pairs"][old.number]),
        last_prediction_at=int(model.ledger.state["last_prediction_at"][0]),
        traffic=None,
    )
