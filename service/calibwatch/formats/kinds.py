"""What can be stored as a value of its own, and how it is read in each format."""

from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from calibwatch.formats.convert import Convert, SchemaError, structs_of
from calibwatch.formats.upgrade.ledger import upgrade_block
from calibwatch.formats.upgrade.log import upgrade_record
from calibwatch.formats.upgrade.model import upgrade_model_head
from calibwatch.formats.upgrade.partition import upgrade_partition_head, upgrade_published
from calibwatch.formats.upgrade.watch import upgrade_score_watch, upgrade_watch
from calibwatch.formats.upgrade.windows import upgrade_bucket
from calibwatch.formats.v1 import log as log_1
from calibwatch.formats.v1 import model as model_1
from calibwatch.formats.v1 import watch as watch_1
from calibwatch.formats.v2 import audit, labels, ledger, log, model, partition, watch, windows


class Kind(NamedTuple):
    stored: Any
    format_1: Any
    upgrade: Convert


def _none_before(_: None) -> None:
    raise ValueError("format 1 has no such value")


# By the name of the working class, whose module imports this one. A union goes by any of its members.
_KINDS = {
    **{each.__name__: Kind(log.Record, log_1.Record, upgrade_record) for each in structs_of(log.Record)},
    "PartitionHead": Kind(partition.PartitionHead, log_1.PartitionHead, upgrade_partition_head),
    "Served": Kind(partition.Published, log_1.Published, upgrade_published),
    "ModelHead": Kind(model.ModelHead, model_1.ModelHead, upgrade_model_head),
    "ModelVersionHead": Kind(model.ModelVersionHead, None, _none_before),
    "Block": Kind(ledger.Block, model_1.Block, upgrade_block),
    "HeldRows": Kind(labels.HeldRows, None, _none_before),
    "SharedSettings": Kind(partition.SharedSettings, None, _none_before),
    "AuditHead": Kind(audit.AuditHead, None, _none_before),
    "AuditIndex": Kind(audit.AuditIndex, None, _none_before),
    "AuditBlock": Kind(audit.AuditBlock, None, _none_before),
    "Bucket": Kind(windows.Bucket, model_1.Bucket, upgrade_bucket),
    "Watch": Kind(watch.Watch, watch_1.Watch, upgrade_watch),
    "ScoreWatch": Kind(watch.ScoreWatch, watch_1.ScoreWatch, upgrade_score_watch),
}


@cache
def kind_of(working: Any) -> Kind:
    for struct in structs_of(get_args(working)[1] if get_origin(working) is dict else working):
        if struct.__name__ in _KINDS:
            return _KINDS[struct.__name__]
    raise SchemaError(f"{working} has no stored form")
