import numpy as np
import pytest
from scipy.special import expit, logit

from calibwatch.errors import ConflictError
from scenarios.engine import Engine, traffic


def send(engine, seed, size, shift):
    scores, outcomes = traffic(seed, size, shift)
    engine.send_columns(score=scores, outcome=outcomes)
    return engine.rest().status()["awaiting_approval"]


@pytest.fixture
def engine():
    """With a proposal that waits."""
    engine = Engine(refit="approve")
    send(engine, 0, 3000, 0)
    send(engine, 1, 3000, 0.7)
    return engine


def refusal(engine, action, **details):
    result = engine.command(action, **details)
    assert isinstance(result, ConflictError)
    return str(result)


def test_a_broken_label_job_cannot_swap_the_map_under_its_reviewer(engine):
    reviewed = engine.status()["awaiting_approval"]
    swapped = send(engine, 2, 1500, -1.5)
    assert reviewed["params"]["b"] > 0 > swapped["params"]["b"]
    assert swapped["id"] in refusal(engine, "approve")
    assert f"'{reviewed['id']}' was withdrawn" in refusal(engine, "approve", proposal=reviewed["id"])
    assert engine.watch().current.version == 0
    told = [
        (each.action, each.proposal) for each in engine.partition.audit_entries if each.kind == "proposal"
    ]
    assert told[:2] == [("proposed", reviewed["id"]), ("withdrawn", reviewed["id"])]
    assert told[-1] == ("proposed", swapped["id"])


@pytest.mark.parametrize("names_it", [True, False])
def test_it_stands_through_a_long_review_and_is_promoted_exactly(engine, names_it):
    reviewed = engine.status()["awaiting_approval"]
    for seed in range(2, 8):
        assert send(engine, seed, 10_000, 0.7) == reviewed
        engine.restart()
    engine.command("approve", proposal=reviewed["id"] if names_it else None, actor="ana", reason="CR-7")
    version, entry = engine.watch().current, engine.partition.audit_entries[-1]
    assert version.calibrator.params == reviewed["params"] == entry.details["params"]
    assert version.reason.startswith("approved by ana (CR-7)")
    assert (entry.actor, entry.version, entry.proposal) == ("ana", 1, reviewed["id"])
    assert "was promoted" in refusal(engine, "approve", proposal=reviewed["id"])


def test_its_evidence_is_in_probabilities(engine):
    proposal = engine.status()["awaiting_approval"]
    recent, (a, b) = proposal["recent"], proposal["params"].values()
    assert (
        abs(recent["mean_proposed"] - recent["observed"]) < (recent["observed"] - recent["mean_served"]) / 2
    )
    assert recent["log_loss_proposed"] < recent["log_loss_served"]
    served, proposed = (
        np.array([each[key] for each in proposal["changes"]]) for key in ("served", "proposed")
    )
    assert proposed == pytest.approx(expit(a * logit(served) + b), abs=1e-4)
    assert served[2] == pytest.approx(expit(-1), abs=0.05)


def test_a_rejected_map_does_not_come_back_but_another_drift_is_proposed(engine):
    engine.command("reject", reason="the label job was broken")
    assert send(engine, 2, 10_000, 0.7) is None
    assert not engine.watch().status().refit_not_helping
    assert "no map is waiting" in refusal(engine, "approve")
    assert send(engine, 3, 10_000, -1)["params"]["b"] < 0


def test_it_is_withdrawn_when_the_drift_has_gone(engine):
    reviewed = engine.status()["awaiting_approval"]
    assert send(engine, 2, 2000, 0) is None
    assert "was withdrawn" in refusal(engine, "approve", proposal=reviewed["id"])


def test_an_id_does_not_come_back_with_a_deleted_model(engine):
    reviewed = engine.status()["awaiting_approval"]
    engine.command("delete")
    assert send(engine, 5, 3000, 0.7)["id"] in refusal(engine, "approve", proposal=reviewed["id"])


def test_going_back_needs_approval_too():
    engine = Engine(refit="approve")
    engine.command("register", calibrator={"method": "platt", "params": {"a": 1, "b": 1.5}})
    proposal = send(engine, 0, 5000, 0)
    assert engine.watch().current.version == 1
    engine.command("approve", proposal=proposal["id"])
    assert engine.watch().current.calibrator.apply(np.array([0.3])) == pytest.approx([0.3], abs=0.1)
