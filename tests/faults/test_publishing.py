from contextlib import closing

import msgspec
import pytest

from calibwatch.engine.records import Command
from calibwatch.formats.codec import encode
from calibwatch.settings import Policies, Settings
from calibwatch.store import open_store
from calibwatch.worker.leased_partition import LeasedPartition
from calibwatch.worker.progress import Progress
from calibwatch.worker.published import Held
from scenarios.engine import START


@pytest.mark.parametrize("model_version", [None, "v1"])
def test_a_map_put_in_the_same_round_as_a_deletion_is_the_one_served(tmp_path, model_version):
    def put(b):
        return {"action": "register", "calibrator": {"method": "platt", "params": {"a": 1, "b": b}}}

    def served_after(*commands):
        for command in commands:
            record = Command(START, repr(command).encode(), model="m", model_version=model_version, **command)
            store.append([(0, encode(record))])
        leased.apply(store.read({0: leased.offset}, 1 << 20)[0])
        leased.publish()
        return leased.published["m"][model_version or ""]

    with closing(open_store(Settings(store=f"sqlite:///{tmp_path}/db", partitions=1))) as store:
        leased = LeasedPartition(store, store.acquire(0, "w", 60), Policies(), Progress())
        first, second = served_after(put(1)), served_after({"action": "delete"}, put(2))
        assert msgspec.json.decode(second.body)["params"]["b"] == 2
        assert Held.of(first.etag) == Held.of(second.etag)
        assert first.etag != second.etag

        leased.checkpoint()
        reloaded = LeasedPartition(store, store.acquire(0, "w", 60), Policies(), Progress()).state
        assert (
            reloaded.deleted_at("m", model_version) == reloaded.deleted_at("m", model_version or "") == START
        )
        assert reloaded.deleted_at("m", "other") is None
