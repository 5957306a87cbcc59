"""A model as keyed values, so that a checkpoint writes only what changed.

Keys are tab-separated, since names hold no control characters:

    model NAME                          counts, cursors and segments
    version NAME VERSION                a model version's watch and calibrators
    ids NAME BLOCK                      remembered ids
    held NAME NUMBER BLOCK              rows that wait for their turn
    AXIS NAME NUMBER START              one bucket of a model version's windows or days
"""

from collections.abc import Callable, Iterable, Iterator

import msgspec
from xxhash import xxh3_128_intdigest

from calibwatch.engine.early_warning import EarlyWarning
from calibwatch.engine.history import LoadedHistory
from calibwatch.engine.join.checkpoint import Block, LedgerHead
from calibwatch.engine.join.ledger import Ledger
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
    """A model version is None where it has a key of its own, which is everywhere but in format 1."""

    ledger: LedgerHead
    segments: SegmentTable
    model_versions: dict[str, ModelVersionHead | None]
    buckets: list[str]
    early: EarlyWarning
    warnings: dict[str, float]
    history: LoadedHistory
    thinned_by: Limit | None


def key(*parts: object) -> str:
    return "\t".join(map(str, parts))


def keys_of(name: str, model: MonitoredModel) -> set[str]:
    """Every key that the model had in the store at its last save."""
    return {
        key("model", name),
        *model.saved_keys,
        *model.saved_digests,
        *_block_keys(name, model.ledger.head),
    }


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
    changes |= _changed_model_versions(name, model)
    changes[key("model", name)] = encode(
        ModelHead(
            model.ledger.head,
            model.segments,
            dict.fromkeys(model.model_versions),
            list(buckets),
            model.early,
            model.warnings,
            model.history,
            model.thinned_by,
        )
    )
    return changes


def _changed_model_versions(name: str, model: MonitoredModel) -> Changes:
    """Their bytes tell, so no code that changes one has to say so."""
    before, changes = model.saved_digests, Changes()
    model.saved_digests = {}
    for version, model_version in model.model_versions.items():
        own_key, data = key("version", name, version), encode(model_version.head)
        model.saved_digests[own_key] = xxh3_128_intdigest(data)
        if before.pop(own_key, None) != model.saved_digests[own_key]:
            changes[own_key] = data
    return changes | dict.fromkeys(before)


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
    heads, digests = _load_model_versions(name, head, fetch)
    model_versions = {
        version: ModelVersion(
            model_version,
            Windows(ledger.width, with_undated_days(axes.get(model_version.number, {}))),
            _load_held(name, model_version, fetch),
        )
        for version, model_version in heads.items()
    }
    model = MonitoredModel(ledger, head.segments, model_versions)
    model.early, model.saved_digests = head.early, digests
    model.saved_keys = {*head.buckets, *dict(_held(name, model))}
    model.warnings, model.history, model.thinned_by = head.warnings, head.history, head.thinned_by
    return model


def _load_model_versions(
    name: str, head: ModelHead, fetch: Fetch
) -> tuple[dict[str, ModelVersionHead], dict[str, int]]:
    heads, digests = {}, {}
    for version, own in head.model_versions.items():
        if own is None:
            (data,) = fetch([own_key := key("version", name, version)])
            own, digests[own_key] = decode(data, ModelVersionHead), xxh3_128_intdigest(data)
        if not 0 <= own.number < len(head.ledger.progress):
            raise ValueError("the ledger lacks a model version")
        heads[version] = own
    return heads, digests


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
