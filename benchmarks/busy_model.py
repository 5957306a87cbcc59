"""A model with 1,000 predictions a second for 60 days, at default settings, on a simulated clock.

Negatives are labelled after two days and positives after four, and from day 40 the odds are 35% higher. Of
these 10 billion events, only those whose hash is under the rate in force when they arrive are generated: the
join counts the others as ``sampled_out``, and keeps nothing of them. They enter after the intake. Checkpoints
are encoded and then dropped, so the store's memory is not measured.
"""

import resource
import time
from collections.abc import Iterator

import numpy as np

from calib_core.arrays import Floats, Records
from calibwatch.engine.records import Events
from calibwatch.intake.batch import CURRENT_VERSION, EVENT, HAS_ID, NO_OUTCOME, Batch
from scenarios.engine import DAY, START, Engine, traffic

A_SECOND, DAYS, DRIFT_DAY, SHIFT = 1000, 60, 40, 0.3
STEP, REQUEST, CHECKPOINT_EVENTS = 600, 50_000, 300_000
DELAYS = {0: 2 * DAY // STEP, 1: 4 * DAY // STEP}
NAMES = {"model": ["default"], "model_version": [""], "segments": [""]}


def made_in(step: int, rate: float) -> Iterator[tuple[Records, Floats]]:
    """The step's pairs whose hash is under the rate. Each octave of hashes has its own seed."""
    shift = SHIFT * (step * STEP >= DRIFT_DAY * DAY)
    for octave in range(round(-np.log2(rate)), 16):
        random, high = np.random.default_rng([step, octave]), 2 ** (32 - octave)
        low = high // 2 * (octave < 15)
        events = np.zeros(random.poisson(A_SECOND * STEP * (high - low) / 2**32), EVENT)
        tops = random.integers(0, 2**32, len(events), np.uint64) << np.uint64(32)
        events["key_high"] = tops | random.integers(low, high, len(events), np.uint64)
        events["key_low"] = random.integers(0, 2**32, len(events))
        scores, events["outcome"] = traffic([step, octave, 1], len(events), shift)
        events["weight"], events["flags"], events["calibrator_version"] = 1, HAS_ID, CURRENT_VERSION
        yield events, scores


def requests_in(step: int, rate: float) -> Iterator[Batch]:
    events, scores = map(np.concatenate, zip(*made_in(step, rate), strict=True))
    events["outcome"], events["width"] = NO_OUTCOME, 1
    order = np.random.default_rng(step).permutation(len(events))
    for part in np.array_split(order, len(order) // REQUEST + 1):
        yield Batch(events[part], scores[part], NAMES)
    for outcome, delay in DELAYS.items():
        if step >= delay:
            events = np.concatenate([each for each, _ in made_in(step - delay, rate)])
            yield Batch(events[events["outcome"] == outcome], np.empty(0), NAMES)


def main() -> None:
    engine, rate, unsaved, alarm_day = Engine(), 1.0, 0, None
    for step in range(DAYS * DAY // STEP):
        engine.now = START + step * STEP
        for number, batch in enumerate(requests_in(step, rate)):
            batch.events["time"] = engine.now
            engine.partition.apply([Events(engine.now, batch, key=f"{step} {number}".encode())])
            if (unsaved := unsaved + len(batch)) > CHECKPOINT_EVENTS:
                unsaved = 0
                engine.partition.save()
        before, rate = rate, engine.model().sample_rate(engine.policies.default)
        if rate != before:
            print(f"day {step * STEP / DAY:4.1f}: keeps 1 id in {1 / rate:.0f}", flush=True)
        if alarm_day is None and any(each.kind == "drift" for each in engine.watch().incidents):
            alarm_day = step * STEP / DAY
    status, report = engine.rest().status(), engine.report("all")
    print("first alarm on day", alarm_day, "| versions", status["calibrator_version"], "|", status["reason"])
    print("incidents", [(each.kind, round((each.at - START) / DAY, 1)) for each in engine.watch().incidents])
    print("counts", status["counts"], "| judged", status["judged"])
    print(f"base rate {report['base_rate']:.4f}, mean score {report['mean_score']:.4f} in the window `all`")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"peak resident memory {peak / 1e9:.2f} GB, {time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
