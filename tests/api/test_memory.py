"""What one request takes must not grow with what it covers."""

import numpy as np

from calib_core.calibrators import Identity
from calibwatch.api import apply
from calibwatch.api.gauges import Gauges
from scenarios.engine import Engine
from tests.support.memory import peak_bytes


def test_a_scrape_of_models_with_many_classes():
    engine = Engine()
    engine.send({"scores": np.full(100, 0.01), "outcome": 3})

    def scrape():
        gauges = Gauges(engine.now)
        for number in range(100):
            gauges.add(str(number), engine.model(), engine.policies.default)
        assert b"".join(gauges.text()).count(b"calibwatch_brier_score{") == 100 * 6 * 2

    assert peak_bytes(scrape) < 40e6
    assert engine.model().model_versions[""].windows.by_time.buckets[0].binned == {}


def test_apply_holds_no_python_float_for_each_score():
    scores = 500_000
    body = b'{"score":[' + b"0," * (scores - 1) + b"1]}"

    def work():
        pieces = apply.calibrate(apply.read(body), Identity(), 1)
        assert sum(part.count(b",") for part in apply.answer(0, pieces)) == scores

    assert peak_bytes(work) < 28 * scores
