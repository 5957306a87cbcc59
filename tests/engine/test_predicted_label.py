"""The probability of the predicted label, where no column of labels can prove it."""

import numpy as np
import pytest

import calib_core
from calib_core.predicted_label import DOUBT, PredictedLabelWarning
from scenarios.engine import DAY, START, Engine, traffic

SCORES, OUTCOMES = traffic(0, 2500)
TOP, WAS_RIGHT = np.maximum(SCORES, 1 - SCORES), (SCORES > 0.5) == OUTCOMES
CALLS = [
    calib_core.report,
    calib_core.binned_report,
    calib_core.choose,
    lambda y, **p: calib_core.fit("platt", y, **p),
]


@pytest.mark.parametrize("call", CALLS)
def test_the_library_names_the_cause_at_the_callers_line(call):
    with pytest.warns(PredictedLabelWarning, match="predicted label") as caught:
        call(OUTCOMES, scores=TOP)
    assert [each.filename for each in caught] == [__file__]


def test_the_status_names_the_cause_while_the_feed_sends_such_scores():
    engine, seen = Engine(), []
    for day, scores in enumerate([SCORES, TOP, SCORES]):
        for _ in range(3):
            engine.send_columns(START + 2 * day * DAY, score=scores, outcome=OUTCOMES)
        seen.append(engine.rest().status()["warnings"])
    assert seen == [[], [DOUBT], []]


@pytest.mark.parametrize("scores", [TOP, TOP**0.8])
def test_a_top_label_model_whose_outcome_is_whether_it_was_right_is_not_doubted(scores, recwarn):
    engine = Engine()
    engine.send_columns(score=scores, outcome=WAS_RIGHT)
    calib_core.report(WAS_RIGHT, scores=scores)
    assert (engine.rest().status()["warnings"], recwarn.list) == ([], [])
