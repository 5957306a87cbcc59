"""Named tokens, settings and the audit log, through two real workers."""

import pytest

from calibwatch.api.access import Access
from calibwatch.errors import CalibwatchError
from calibwatch.settings import load_settings
from scenarios.programs import wait_until
from scenarios.redis import RedisServer

CONFIG = 'horizon = "9d"\n[admin_tokens]\nana = "ana-0123456789abcdef"\n[models.m0]\nbins = 5'
ANA = {"Authorization": "Bearer ana-0123456789abcdef"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('[admin_tokens]\nana = "a"', "set admin_token beside"),
        ('admin_token = "a"\n[admin_tokens]\nana = "a"', "must differ"),
        ('admin_token = "a"\n[admin_tokens]\nana = ""', "is empty"),
        ('admin_token = "a"\n[admin_tokens]\ncalibwatch = "b"', "other than calibwatch"),
        ('[webhook]\nurl = "127.0.0.1/hunter2"\nsecret = "0123456789abcdef"', "url must start with"),
        ('[webhook]\nurl = "http://127.0.0.1/hunter2"\nsecret = "hunter2"', "at least 16"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tmp_path, config, message):
    (tmp_path / "config.toml").write_text(config)
    with pytest.raises(CalibwatchError, match=message) as raised:
        Access(load_settings(tmp_path / "config.toml"))
    assert "hunter2" not in str(raised.value)


def test_a_change_through_one_worker_holds_on_the_other_and_names_who_made_it(service, tmp_path):
    models = [f"m{number}" for number in range(6)]
    with RedisServer(tmp_path) as redis:
        one, other = (service(CONFIG, store=redis.url, admin_token="workers", partitions=4) for _ in range(2))
        wait_until(
            lambda: all("owned_partitions 2" in each.http.get("/metrics").text for each in (one, other))
        )
        for model in models:
            body = {"classes": ["ok", "fraud"], "reason": "labels have names"}
            one.http.patch(f"/v1/models/{model}/settings", json=body, headers=ANA).raise_for_status()
            for worker in (other, one):
                assert worker.send([{"model": model, "score": 0.5, "outcome": "fraud"}])["accepted"] == 1
        settings = other.get("/v1/models/m0/settings")["settings"]
        sources = [settings[name]["source"] for name in ("tolerance", "horizon", "bins", "classes")]
        assert sources == ["default", "config", "config_model", "run_time"]

        assert one.http.post("/internal/ask", json={}, headers=ANA).status_code == 403
        other.http.request("DELETE", "/v1/models?match=m*", json={"reason": "done"}, headers=ANA)
        entries = one.get("/v1/audit")["entries"]
        assert entries == other.get("/v1/audit")["entries"]
        told = [(each["model"], each["action"], each["actor"], each["reason"]) for each in entries]
        assert sorted(told[:2], key=str) == [("m0", "changed", "config", ""), (None, "changed", "config", "")]
        assert told[2:-6] == [
            (model, action, "ana", "labels have names")
            for model in models
            for action in ("settings", "changed")
        ]
        assert sorted(told[-6:]) == [(model, "delete", "ana", "done") for model in models]
