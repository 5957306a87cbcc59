"""Upgrades a partition's head and the published calibrators."""

from calibwatch.formats.convert import carried
from calibwatch.formats.v1 import log as v1
from calibwatch.formats.v2 import partition as v2


def upgrade_partition_head(old: v1.PartitionHead) -> v2.PartitionHead:
    timeline = v2.Timeline(old.clock, old.clock, skew=0.0, leap=0.0, leapt_to=0.0)
    seen = carried(old, v2.Seen)
    return carried(old, v2.PartitionHead, seen=seen, timeline=timeline, deleted={}, run_time_settings={})


def upgrade_published(old: v1.Published) -> v2.Published:
    return {model_version: carried(served, v2.Served) for model_version, served in old.items()}
