import msgspec
import numpy as np
import pytest

from calibwatch.engine.join.checkpoint import Block
from calibwatch.engine.join.layout import ROW
from calibwatch.engine.join.remembered import Remembered
from calibwatch.engine.partition import Partition
from calibwatch.engine.records import Configure, Events, Record
from calibwatch.errors import DamagedStateError
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.batch import EVENT, Batch
from calibwatch.settings import ModelSettings, Policies
from calibwatch.store.framing import seal, unseal
from scenarios.engine import Engine, traffic


def noise(dtype, shape, varying_share):
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    data = random.integers(0, 256, (np.prod(shape), dtype.itemsize), np.uint8)
    data[:-1, random.random(dtype.itemsize) >= varying_share] = 7
    data[-1:, 1::2] = data[:1, 1::2]
    return data.reshape(-1).view(dtype).reshape(shape)


@pytest.mark.parametrize("size", [0, 1, 256, 1000])
@pytest.mark.parametrize("varying_share", [0, 0.3, 1])
def test_arrays_come_back_byte_for_byte(size, varying_share):
    forms = [("i8", (size,)), (ROW, (size,)), ("f8", (size, 3)), ("f8", (size,)), ("u2", (size, 2))]
    forms.append(("f8", (size,)))
    serials, *columns = arrays = [noise(*form, varying_share) for form in forms]
    block = decode(encode(Block(serials, Remembered(*columns))), Block)
    for array, back in zip(arrays, [block.serials, *msgspec.structs.astuple(block.columns)], strict=True):
        assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())
        assert back.flags.writeable


def test_what_events_share_is_stored_once():
    events = np.zeros(10_000, EVENT)
    events["weight"], events["key_high"] = 1, np.random.default_rng(0).integers(2**63, size=10_000)
    assert len(encode(Events(0, Batch(events, np.empty(0), {})))) < EVENT.itemsize / 3 * 10_000


def test_a_setting_that_was_removed_is_passed_over_and_a_new_one_has_its_default():
    stored = {"default": {"bins": 5, "gone": 1}, "overrides": {"a": {"gone": 2}}}
    policies = Policies.model_validate(decode(encode(Configure(0, stored)), Record).policies)
    assert (policies.default, policies.of("a")) == (ModelSettings(bins=5), ModelSettings())


def flaws(plain):
    """Each copy of a decoded value that lacks one field, or has one array of another type or shape."""
    if isinstance(plain, dict):
        for name, each in plain.items():
            if name in ("policies", "params", "fitted_on", "evidence", "size", "numbers", "keys", "passed"):
                continue  # tables, not fields
            if name not in ("", 0):  # the only model version, by name and by number
                yield {key: value for key, value in plain.items() if key != name}
            yield from (plain | {name: flawed} for flawed in flaws(each))
    elif isinstance(plain, list) and plain and isinstance(plain[-1], bytes):
        description, shape, *parts = plain
        yield [description.replace("<", ">").replace("|", "|S1,"), shape, *parts]
        yield [description, [], *parts]
        yield [description, [shape[0] + 1, *shape[1:]], *parts] if all(shape[1:]) else [description]
    elif isinstance(plain, list) and plain:
        yield from ([flawed, *plain[1:]] for flawed in flaws(plain[0]))


def test_a_missing_field_or_a_wrong_array_is_refused_when_it_is_loaded():
    engine, (scores, outcomes) = Engine(windows=["all"]), traffic(0, 40)
    engine.send_columns(id=np.arange(40), score=scores, outcome=outcomes, segments={"shop": ["a"] * 40})
    engine.save()
    tried = 0
    for key, data in (engine.stored | {"log": engine.log[0]}).items():
        for flawed in flaws(msgspec.msgpack.decode(unseal(data)[1])):
            stored, tried = (
                engine.stored | {"log": engine.log[0], key: seal(msgspec.msgpack.encode(flawed))},
                tried + 1,
            )
            with pytest.raises(DamagedStateError):
                load_all(stored)
    assert tried > 100


def load_all(stored):
    Partition.load(lambda keys: [stored[key] for key in keys])
    decode(stored["log"], Record)


def test_ids_that_are_not_the_ledgers_are_refused():
    engine = Engine()
    engine.send([{"id": 1, "score": 0.5}])
    engine.save()
    (key,) = (key for key in engine.stored if key.startswith("ids"))
    block = decode(engine.stored[key], Block)
    block.serials += 5
    with pytest.raises(DamagedStateError, match="model 'default' do not fit together"):
        load_all(engine.stored | {key: encode(block)})
