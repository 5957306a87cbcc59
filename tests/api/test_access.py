import httpx
import pytest

from calibwatch.api.access import Access
from calibwatch.errors import CalibwatchError
from calibwatch.settings import Settings

TOKENS = {f"{role}_token": f"{role}-0123456789abcdef" for role in ("read", "ingest", "admin")}
PAIR = {"score": 0.5, "outcome": 1}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"host": "0.0.0.0"}, "set read_token, ingest_token and admin_token"),
        ({"host": "::", "admin_token": TOKENS["admin_token"]}, "set read_token"),
        ({"host": "0.0.0.0"} | TOKENS | {"read_token": "short"}, "16 characters"),
        ({"host": "0.0.0.0"} | TOKENS | {"read_token": TOKENS["admin_token"]}, "must differ"),
        ({"read_token": TOKENS["read_token"]}, "set admin_token too"),
    ],
)
def test_it_will_not_start_open_to_the_network(given, message):
    with pytest.raises(CalibwatchError, match=message):
        Access(Settings(**given))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Host": "rebound.example"},
    ],
)
def test_a_page_from_another_origin_can_neither_write_nor_read(live, model, headers):
    for method, path in (("POST", "/v1/events"), ("GET", "/v1/models"), ("GET", "/metrics")):
        assert (
            live.http.request(method, path, json=PAIR | {"model": model}, headers=headers).status_code == 403
        )
    assert live.http.get(f"/v1/models/{model}").status_code == 404


def test_each_token_opens_only_its_own_calls(service):
    guarded = service(**TOKENS)
    calls = {
        ("POST", "/v1/events"): {"ingest", "admin"},
        ("GET", "/v1/models/default/calibrator"): {"read", "ingest", "admin"},
        ("GET", "/v1/models/default/report"): {"read", "admin"},
        ("GET", "/metrics"): {"read", "admin"},
        ("GET", "/"): {"read", "admin"},
        ("POST", "/v1/models/default/apply"): {"read", "admin"},
        ("PUT", "/v1/models/default/calibrator"): {"admin"},
        ("POST", "/v1/models/default%2Fapply/rollback"): {"admin"},
        ("POST", "/internal/ask"): {"admin"},
        ("DELETE", "/v1/models/other"): {"admin"},
    }
    with httpx.Client(base_url=guarded.url) as http:
        for (method, path), allowed in calls.items():
            assert http.request(method, path, json=PAIR).status_code == 401
            for role in ("read", "ingest", "admin"):
                headers = {"Authorization": f"Bearer {TOKENS[f'{role}_token']}"}
                assert (http.request(method, path, json=PAIR, headers=headers).status_code != 403) == (
                    role in allowed
                )
        browser = ("anyone", TOKENS["admin_token"])
        assert http.get("/", auth=browser).status_code == 200
        assert http.post("/v1/models/default/pin", auth=browser).status_code == 401
        assert http.get("/readyz").status_code == 200
    guarded.stop()
    assert "0123456789abcdef" not in guarded.log.read_text()
