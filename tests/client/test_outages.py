import tracemalloc

import numpy as np
import pytest

from calibwatch.client import Client
from scenarios.programs import free_port, wait_until


def in_turn(*answers):
    remaining = iter(answers)
    return lambda body: next(remaining, None)


def test_a_batch_keeps_its_key_and_content_until_it_is_acknowledged(stub, client):
    stub.answer = in_turn(
        "lose", (502, {}, "gateway"), (401, {}, {"detail": "token"}), (200, {}, "a login page")
    )
    model = client.model("m")
    model.serve("a", 0.5)
    client.flush(0)
    wait_until(lambda: stub.posts)
    model.serve("b", 0.5)
    assert client.flush(60)
    *tries, following = stub.posts
    assert [(post.key, post.body) for post in tries] == [(tries[0].key, tries[0].body)] * 5
    assert following.key != tries[0].key
    assert stub.ids() == ["a", "b"]


def test_retry_after_is_honoured_even_when_flushing(stub, client):
    stub.answer = in_turn((429, {"Retry-After": "1"}, {"detail": "backlog"}))
    client.model("m").serve("a", 0.5)
    assert client.flush(60)
    assert stub.posts[1].at - stub.posts[0].at >= 1


def test_a_batch_refused_whole_is_split_down_to_the_event_at_fault(stub, client):
    stub.answer = lambda body: (413, {}, {"detail": "too large"}) if "13" in body["id"] else None
    for number in range(40):
        client.model("m").serve(number, 0.5)
    assert client.flush(60)
    assert stub.ids() == [str(number) for number in range(40) if number != 13]
    assert (client.stats().accepted, client.stats().rejected) == (39, 1)


def test_rejections_are_counted_logged_and_not_sent_again(stub, client, caplog):
    stub.answer = lambda body: (
        422,
        {},
        {"accepted": 0, "rejected": [{"index": 0, "reason": "in the future"}]},
    )
    client.model("m").serve("a", 0.5)
    assert client.flush(60)
    assert (client.stats().rejected, len(stub.posts)) == (1, 1)
    wait_until(lambda: "rejected: in the future" in caplog.text)


def test_while_the_service_hangs_the_buffer_is_bounded_and_the_rest_is_counted(stub):
    with Client(stub.url, max_buffer_mb=0.1) as client:
        model = client.model("m")
        stub.awake.clear()
        assert [model.serve(number, 0.25) for number in range(2000)] == [0.25] * 2000
        kept = client.stats().buffered
        assert 0 < kept == 2000 - client.stats().dropped < 1000
        assert not client.flush(0.01)
        stub.awake.set()
        assert client.flush(60)
        model.serve("later", 0.25)
    assert stub.ids() == [*map(str, range(kept)), "later"]


@pytest.mark.parametrize("classes", [None, 1000])
def test_the_bound_is_in_real_memory(classes):
    output = {"logits": np.zeros(classes)} if classes else {"score": 0.5}
    with Client(f"http://127.0.0.1:{free_port()}", max_buffer_mb=4, close_timeout_seconds=0) as client:
        model = client.model("m")
        tracemalloc.start()
        number = 0
        while not client.stats().dropped:
            model.log_prediction(f"request-{(number := number + 1)}", **output, segments={"country": "KR"})
        logged_here = tracemalloc.Filter(False, "*/client/sender.py")
        held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([logged_here]).traces)
        tracemalloc.stop()
    assert 2e6 < held < 4.4e6


def test_with_no_service_scores_pass_through_and_close_gives_up(caplog):
    client = Client(f"http://127.0.0.1:{free_port()}", close_timeout_seconds=0.05)
    model = client.model("m")
    assert not model.wait_for_calibrator(0.05)
    assert model.serve("a", 0.25) == 0.25
    client.close()
    assert model.serve("b", 0.25) == 0.25
    assert (client.stats().dropped, client.stats().buffered) == (2, 0)
    assert "1 dropped" in caplog.text


def test_a_server_that_starts_during_an_outage_serves_the_map_in_its_file(stub, tmp_path):
    def started(url):
        with Client(url, map_dir=tmp_path / "maps", close_timeout_seconds=0) as client:
            model = client.model("../fraud", "v1")
            return model.wait_for_calibrator(60 if url == stub.url else 0), model.calibrate(0.5)

    down = f"http://127.0.0.1:{free_port()}"
    assert started(down) == (False, (0.5, 0))
    stub.calibrator = {"version": 4, "method": "platt", "params": {"a": 1, "b": -1}}
    fetched = started(stub.url)
    assert fetched == started(down) == (True, (pytest.approx(0.26894, abs=1e-5), 4))

    (file,) = (tmp_path / "maps").iterdir()
    file.write_text("{")
    assert started(down) == (False, (0.5, 0))
    assert started(stub.url) == fetched == started(down)
