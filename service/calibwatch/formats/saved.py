"""A model as keyed values, so that a checkpoint writes only what changed.

Keys are tab-separated, since names hold no control characters:

    model NAME                          counts, cursors, segments, watches and versions
    ids NAME BLOCK                      remembered ids
    held NAME NUMBER BLOCK              rows that wait for their turn
    AXIS NAME NUMBER START              one bucket of a model version's windows or days
"""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from calibwatch.engine.early_warning import EarlyWarning
from calibwatch.engine.history import History
from calibwatch.engine.join.ledger import Block, Ledger, LedgerHead
from calibwatch.engine.labels.reorder import HeldRows
from calibwatch.engine.model import Limit, MonitoredModel
from calibwatch.engine.model_version import ModelVersion, ModelVersionHead
from calibwatch.engine.segments import SegmentTable
from calibwatch.engine.windows.buckets import Bucket
from calibwatch.engine.windows.windows import Windows
from calibwatch.errors import DamagedStateError
from calibwatch.formats.codec import decode, encode
from calibwatch.formats.upgrade.windows import with_undated_days

Changes = dict[str, bytes | None]
"""Values to write, and as None the keys to drop."""

Fetch = Callable[[list[str]], Iterable[bytes]]


class ModelHead(msgspec.Struct):
    ledger: LedgerHead
    segments: SegmentTable
    model_versions: dict[str, ModelVersionHead]
    buckets: list[str]
    early: EarlyWarning
    warnings: dict[str, float]
    history: History
    thinned_by: Limit | None


def key(*parts: object) -> str:
    return "\t".join(map(str, parts))


def keys_of(name: str, model: MonitoredModel) -> set[str]:
    """Every key that the model had in the store at its last save."""
    return {key("model", name), *model.saved_keys, *_block_keys(name, model.ledger.head)}


def save(name: str, model: MonitoredModel) -> Changes:
    changes: Changes = {
        key("ids", name, n): encode(block) if block else None for n, block in model.ledger.save().items()
    }
    buckets = dict(_buckets(name, model))
    parts: dict[str, Bucket | HeldRows] = {**buckets, **dict(_held(name, model))}
    changes |= dict.fromkeys(model.saved_keys - parts.keys())
    for part_key, part in parts.items():
        if not part.saved:
            changes[part_key], part.saved = encode(part), True
    model.saved_keys = set(parts)
    model_versions = {version: model_version.head for version, model_version in model.model_versions.items()}
    changes[key("model", name)] = encode(
        ModelHead(
            model.ledger.head,
            model.segments,
            model_versions,
            list(buckets),
            model.early,
            model.warnings,
            model.history,
            model.thinned_by,
        )
    )
    return changes


def load(name: str, fetch: Fetch) -> MonitoredModel:
    try:
        return _assemble(name, fetch)
    except (ValueError, IndexError) as error:
        raise DamagedStateError(f"the stored parts of model {name!r} do not fit together: {error}") from None


def _assemble(name: str, fetch: Fetch) -> MonitoredModel:
    (data,) = fetch([key("model", name)])
    head: ModelHead = decode(data, ModelHead)
    ledger = Ledger(
        head.ledger, (decode(data, Block, writable=False) for data in fetch(_block_keys(name, head.ledger)))
    )
    axes: dict[int, dict[str, list[Bucket]]] = {}
    for bucket_key, data in zip(head.buckets, fetch(head.buckets), strict=True):
        axis, _, number, _ = bucket_key.split("\t")
        bucket: Bucket = decode(data, Bucket)
        bucket.saved = True
        axes.setdefault(int(number), {}).setdefault(axis, []).append(bucket)
    model_versions = {
        version: ModelVersion(
            model_version,
            Windows(ledger.width, with_undated_days(axes.get(model_version.number, {}))),
            _load_held(name, model_version, fetch),
        )
        for version, model_version in head.model_versions.items()
    }
    model = MonitoredModel(ledger, head.segments, model_versions)
    model.early = head.early
    model.saved_keys = {*head.buckets, *dict(_held(name, model))}
    model.warnings, model.history, model.thinned_by = head.warnings, head.history, head.thinned_by
    return model


def _load_held(name: str, head: ModelVersionHead, fetch: Fetch) -> dict[int, HeldRows]:
    numbers = list(head.queue.buffer.left)
    values = fetch([key("held", name, head.number, number) for number in numbers]) if numbers else ()
    blocks = {number: decode(data, HeldRows) for number, data in zip(numbers, values, strict=True)}
    for block in blocks.values():
        block.saved = True
    return blocks


def _held(name: str, model: MonitoredModel) -> Iterator[tuple[str, HeldRows]]:
    for model_version in model.model_versions.values():
        for number, block in model_version.queue.buffer.blocks.items():
            yield key("held", name, model_version.number, number), block


def _block_keys(name: str, head: LedgerHead) -> list[str]:
    return [key("ids", name, number) for number in head.blocks[:, 0].tolist()]


def _buckets(name: str, model: MonitoredModel) -> Iterator[tuple[str, Bucket]]:
    for model_version in model.model_versions.values():
        for axis, buckets in model_version.windows.axes().items():
            for bucket in buckets:
                yield key(axis, name, model_version.number, bucket.start), bucket
