"""The order and timing in which labels come, and what the watch and the windows are shown."""

import numpy as np
import pytest

from calib_core.watch import Watch
from scenarios import deliveries
from scenarios.engine import DAY, START, Engine, as_fields, traffic
from scenarios.late_labels import HALF_CORRECTED, in_requests, late_events, play
from tests.support.status import up_to_rounding

HOUR = 3600
SMALL = {"size": 12_000, "days": 15}


@pytest.fixture
def shown(monkeypatch):
    """Gives a column of all that watches have been shown since it was last cleared."""
    calls, observe = [], Watch.observe

    def spy(self, rows, *more):
        calls.append(rows)
        return observe(self, rows, *more)

    def column(name):
        return np.concatenate([getattr(rows, name) for rows in calls])

    monkeypatch.setattr(Watch, "observe", spy)
    column.clear = calls.clear
    return column


def is_untouched(engine):
    return (engine.watch().incidents, engine.watch().current.version) == ([], 0)


def at_full_speed(requests):
    return [(START + 400 * DAY + number / 100, columns) for number, (_, columns) in enumerate(requests)]


@pytest.mark.parametrize("dated", ["time", "day"])
def test_the_order_within_a_nightly_delivery_changes_nothing(shown, dated):
    pairs, seen = deliveries.pairs(1, shift=0.8, **SMALL), []
    for order in deliveries.ORDERS:
        shown.clear()
        engine = Engine()
        engine.send([{"id": "first", "score": 0.5, "expects_outcome": False}], at=START - 1)
        engine.play(deliveries.nightly(pairs, order, dated=dated))
        seen.append((shown("logits").tolist(), shown("known_at").tolist(), engine.watch().versions))
        assert shown("ends_delivery").sum() == SMALL["days"]
        assert not engine.status()["score_shift"]
    assert all(each == seen[0] for each in seen)
    assert engine.watch().current.version > 0
    assert shown("predicted_at").tolist() == sorted(shown("predicted_at"))


@pytest.mark.parametrize("dated", ["time", "day", None])
@pytest.mark.parametrize("rows", [100, 5000])
def test_sorted_exports_sent_back_to_back_leave_a_sound_model_alone(dated, rows):
    requests = deliveries.nightly(deliveries.pairs(2, **SMALL), "outcome", rows, dated)
    engine = Engine().play(at_full_speed(requests))
    assert is_untouched(engine)
    assert (engine.status()["judged"], engine.report()["n"]) == (12_000, 12_000)


@pytest.mark.parametrize("dated", ["time", "day"])
def test_sorted_exports_that_never_pause_are_not_judged_by_halves(dated):
    requests = deliveries.nightly(deliveries.pairs(7, size=24_000, days=8), "outcome", 100, dated)
    engine = Engine()
    for number, (_, columns) in enumerate(requests):
        engine.send_columns(at=START + 400 * DAY + 9 * number, **as_fields(columns) | {"id": None})
    assert engine.status()["judged"] > 12_000
    assert is_untouched(engine.rest())


@pytest.mark.parametrize("in_halves", [False, True])
def test_a_count_window_is_not_the_end_of_a_sorted_export(in_halves):
    pairs, engine = deliveries.pairs(8, size=15_000, days=6), Engine(windows=["last_1000"])
    requests = deliveries.nightly(pairs, "outcome")
    if in_halves:
        engine.send_columns(id=pairs["id"], score=pairs["score"])
        requests = [(at, {"id": each["id"], "outcome": each["outcome"]}) for at, each in requests]
    report = engine.play(requests).report("last_1000")
    assert report["base_rate"] == pytest.approx(pairs["outcome"][-report["n"] :].mean())


def test_a_status_says_that_a_delivery_is_coming_in():
    engine, (scores, outcomes) = Engine(), traffic(0, 6000)
    order = np.argsort(outcomes)
    for number, rows in enumerate(np.array_split(order, 6)):
        engine.send_columns(at=START + number / 10, score=scores[rows], outcome=outcomes[rows])
    engine.restart()
    assert (engine.status()["waiting_for"], engine.report()["n"]) == ("delivery", 6000)
    assert (engine.rest().status()["state"], engine.status()["judged"]) == ("valid", 6000)
    assert is_untouched(engine)


def test_a_refit_that_is_asked_for_rests_on_what_was_just_sent():
    engine, (scores, outcomes) = Engine(refit="off"), traffic(0, 6000, shift=0.8)
    engine.send_columns(score=scores[:10], outcome=outcomes[:10])
    engine.send_columns(at=START + HOUR, score=scores, outcome=outcomes)
    assert engine.status()["waiting_for"] == "delivery"
    engine.command("refit")
    assert engine.watch().current.version == 1


def test_a_steady_stream_is_judged_at_each_request(shown):
    engine, (scores, outcomes) = Engine(), traffic(0, 5000)
    for number, rows in enumerate(np.split(np.arange(5000), 50)):
        engine.send_columns(at=START + number / 3, score=scores[rows], outcome=outcomes[rows])
        assert engine.status()["judged"] == rows[-1] + 1
    assert shown("ends_delivery").nonzero()[0].tolist() == list(range(99, 5000, 100))
    assert np.array_equal(shown("known_at"), shown("predicted_at"))


@pytest.mark.parametrize("rows", [333, 100_000])
def test_old_events_are_known_by_their_timestamps_whatever_the_request_size(shown, rows):
    (scores, outcomes), ids, none = traffic(0, 3000), np.arange(3000), np.full(3000, np.nan)
    times, known = START + 600 * ids + 1, START + (ids // 144 + 1) * DAY + 9 * HOUR
    events = {
        "id": (ids, ids),
        "score": (scores, none),
        "outcome": (none, outcomes),
        "timestamp": (times, known),
    }
    order = np.argsort(np.append(times, known), kind="stable")
    parts = [order[start : start + rows] for start in range(0, 6000, rows)]
    Engine().play(at_full_speed([(0, {k: np.append(*v)[part] for k, v in events.items()}) for part in parts]))
    assert shown("known_at") == pytest.approx(known, rel=0, abs=1e-3)
    assert shown("ends_delivery").tolist() == (np.diff(known, append=np.inf) > 0).tolist()


@pytest.mark.parametrize("lag", deliveries.LAGS)
@pytest.mark.parametrize("pace", [list, at_full_speed])
def test_pairs_that_their_outcome_delays_are_waited_for(lag, pace):
    pairs = deliveries.pairs(3, size=24_000, days=24)
    engine = Engine().play(pace(deliveries.stream_join(pairs, lag, seed=3, step_seconds=5 * HOUR)))
    engine.tick(engine.now + 20 * DAY)  # the stream stops, with the slow outcomes of its end still to come
    assert is_untouched(engine.rest())
    assert engine.status()["judged"] > 15_000


def test_a_stream_joins_windows_hold_every_pair_of_their_time_once():
    pairs, engine = deliveries.pairs(4, **SMALL), Engine(windows=["last_1000", "all"])
    for number, (at, columns) in enumerate(deliveries.stream_join(pairs, "negatives 4 hours later", seed=4)):
        engine.send_columns(at=at, **as_fields(columns))
        if number % 25 == 0:
            engine.restart()
    n, last = engine.report()["n"], engine.report("last_1000")
    assert n + engine.status()["withheld"] == engine.counts()["pairs"] > n
    assert engine.report()["base_rate"] == pytest.approx(pairs["outcome"][:n].mean())
    assert last["base_rate"] == pytest.approx(pairs["outcome"][n - last["n"] : n].mean())


def test_a_backfill_from_before_the_traffic_began_holds_nothing_up():
    engine = Engine()
    for seed, shift, days in ((0, 0, 0), (1, 1.5, -10), (2, 0, 0.1)):
        (scores, outcomes), times = traffic(seed, 3000, shift), np.full(3000, START + days * DAY)
        engine.send_columns(START + max(days, 0) * DAY, score=scores, outcome=outcomes, timestamp=times)
    assert (engine.rest().status()["judged"], engine.report()["n"]) == (6000, 9000)


@pytest.mark.parametrize(("slow", "lag", "alarms"), [(0, 12 * HOUR, 2), (1, 3 * DAY, 1)])
def test_a_lag_that_begins_later_is_learned_and_leaves_no_refit(slow, lag, alarms):
    pairs = deliveries.pairs(5, size=40_000, days=20)
    known = pairs["timestamp"] + lag * ((pairs["outcome"] == slow) & (pairs["timestamp"] > START + 8 * DAY))
    order = np.argsort(known, kind="stable")[:37_000]
    engine = Engine().play(in_requests({k: v[order] for k, v in pairs.items()}, known[order], 2 * HOUR))
    assert (engine.watch().current.calibrator.method, engine.status()["state"]) == ("identity", "valid")
    assert len(engine.watch().incidents) <= alarms


@pytest.mark.parametrize(
    "requests",
    [
        deliveries.nightly(deliveries.pairs(6, shift=0.8, **SMALL), "outcome", dated=None),
        deliveries.stream_join(deliveries.pairs(6, shift=0.8, **SMALL), "negatives 4 hours later", seed=6),
        deliveries.backlog(deliveries.pairs(6, shift=0.8, **SMALL), [1, 1, 1], rows=700),
    ],
)
def test_held_rows_give_the_same_decisions_however_the_log_is_read(requests):
    first, again = Engine().play(requests), Engine()
    for part in np.array_split(np.arange(len(first.log)), 7):
        again.read([first.log[place] for place in part])
        again.restart()
    again.now = first.now
    assert first.watch().current.version > 0
    assert (again.watch().versions, again.status()) == (
        first.watch().versions,
        up_to_rounding(first.status()),
    )
    for window in ("24h", "last_10000"):
        assert again.report(window, "served")["brier"] == pytest.approx(
            first.report(window, "served")["brier"]
        )


def test_corrections_withdraw_the_refit_that_rested_on_their_labels_within_days():
    engine = play(Engine(), late_events(HALF_CORRECTED, seed=1, size=30_000, days=45))
    early, last = engine.watch().versions[1], engine.watch().current
    assert early.at < START + 5 * DAY < last.at < START + 9 * DAY
    assert (last.calibrator.method, "being corrected" in last.reason) == ("identity", True)
    assert not engine.status()["alarm"]


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("only positives ever", {"missing_means_negative": True, "horizon": "10d"}),
        ("positives first", {}),
        ("negatives after a fixed week", {}),
        ("0 now, 1 at the chargeback", {}),
    ],
)
def test_windows_are_never_biased_by_how_late_labels_come(pattern, settings):
    events, engine = late_events(pattern, seed=2, size=30_000, days=40), Engine(**settings)
    for at, columns in in_requests(events, events["timestamp"], DAY):
        engine.send_columns(at=at, **columns)
        for report in map(engine.report, ("7d", "last_10000", "all")):
            if report["n"]:
                assert report["base_rate"] == pytest.approx(
                    report["mean_score"], abs=1.5 / report["n"] ** 0.5
                )
    assert engine.report()["n"] > 10_000
    assert engine.report()["provisional"]


def test_labels_whose_delay_says_nothing_are_in_the_windows_at_once():
    (scores, outcomes), ids, engine = traffic(0, 10_000), np.arange(10_000), Engine()
    engine.send_columns(id=ids, score=scores)
    for number, rows in enumerate(np.split(np.random.default_rng(0).permutation(ids), 10), 1):
        engine.send_columns(at=START + number * DAY, id=rows, outcome=outcomes[rows])
        assert (engine.report("1h")["n"], engine.report()["n"]) == (1000, 1000 * number)


def test_outcome_timestamp_dates_a_pairs_outcome_or_one_that_comes_alone():
    engine, then = Engine(), START - 3 * DAY
    pair = {"id": 1, "score": 0.5, "outcome": 1, "timestamp": then, "outcome_timestamp": START - 5}
    halves = [
        {"id": 2, "score": 0.5, "timestamp": then},
        {"id": 2, "outcome": 0, "outcome_timestamp": then + 9},
    ]
    stale, early = {"id": 1, "outcome": 0, "timestamp": START - 60}, pair | {"outcome_timestamp": START + DAY}
    rejections = engine.send([pair, *halves, stale, early])
    assert "outcome_timestamp is over max_clock_skew" in rejections[4].reason
    assert (engine.report("1h")["n"], engine.report("1h")["base_rate"], engine.report()["n"]) == (1, 1, 2)
