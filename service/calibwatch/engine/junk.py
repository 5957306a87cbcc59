"""Which models may give their place to a new one, such as those made by a sender that puts ids in names."""

from calibwatch.engine.model import MonitoredModel
from calibwatch.settings import Policies

FEW_EVENTS = 20
"""More than a stray name gathers, and too few to say anything of a real model."""
IDLE_SECONDS = 600
"""A new model has this long to show more events. Meanwhile it can keep another out."""


def accepted_events(model: MonitoredModel) -> int:
    return int(model.ledger.counts.received - model.ledger.counts.rejected)


def is_idle_junk(name: str, model: MonitoredModel, policies: Policies, now: float) -> bool:
    """Never one that has settings of its own, a map or a pin: a person meant that."""
    if accepted_events(model) >= FEW_EVENTS or name in policies.overrides:
        return False
    feed, watches = model.ledger.feed, [each.watch for each in model.model_versions.values()]
    if now - max(feed.last_prediction_at, feed.last_outcome_at) < IDLE_SECONDS:
        return False
    return not any(watch.current.version or watch.status().pinned for watch in watches)
