"""Prints the simulated tables of docs/statistics.md: false alarms, delays and the loss of what is served.

    python -m benchmarks.alarms [--quick] [--long]

Everything is seeded, at default settings. Choose constants on other seeds than these.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.special import expit
from scipy.stats import gmean

from benchmarks import table
from scenarios import peers
from scenarios import streams as scenarios
from scenarios.streams import CALM_ROWS, CHANGED_ROWS, served_by_watch, watched

FIRST_SEED = 80_000
STREAM_ROWS, PEER_ROWS = 1_000_000, 100_000
ONLINE_STEPS = (0.001, 0.002, 0.003, 0.004, 0.006, 0.008, 0.012)
LABEL_DELAY_ROWS = 500


def generators(name, count):
    """Each scenario has seeds of its own, so that their results are independent."""
    return (np.random.default_rng([FIRST_SEED + seed, *name.encode()]) for seed in range(count))


def print_table(title, header, rows):
    print(f"\n### {title}")
    table.head(*header, left=len(header))
    for row in rows:
        table.row(*map(str, row))


def quiet_rows(kinds, streams):
    for name, make in kinds.items():
        events = alarms = versions = 0
        for rng in generators(name, streams):
            stream = make(rng, STREAM_ROWS)
            watch = watched(stream)
            events += len(stream.outcomes)
            alarms += watch.status().alarms
            versions += watch.current.version
        others = ["-"] * len(peers.DETECTORS)
        if stream.width == 1 and stream.weights is None and stream.outcomes.min() >= 0:
            start = scenarios.Stream(stream.logits[:PEER_ROWS], stream.outcomes[:PEER_ROWS])
            others = [sum(1 for _ in peers.alarm_rows(peer, start)) for peer in peers.DETECTORS]
        yield name, f"{events / 1e6:.0f}M", alarms, versions, *others


def long_quiet_rows(streams=40):
    """False alarms are too rare for the first table to give their rate. These are further streams."""
    for name, make in scenarios.SOUND.items():
        watches = [watched(make(rng, STREAM_ROWS)) for rng in generators(f"long {name}", streams)]
        events = sum(each.judged for each in watches)
        alarms = sum(each.status().alarms for each in watches)
        yield name, f"{events / 1e6:.0f}M", alarms, sum(each.current.version for each in watches)


def cluster_loss_rows(streams):
    """What refits after false alarms cost, against leaving the sound scores alone."""
    for name, make in scenarios.STRAINED.items():
        excess = 0.0
        for rng in generators(name, streams):
            stream = make(rng, STREAM_ROWS)
            served = served_by_watch(stream, LABEL_DELAY_ROWS)[1]
            ours, raw = (peers.log_loss(each, stream.truth) for each in (served, expit(stream.logits)))
            excess += 1000 * (ours - raw) / streams
        yield name, f"{excess:.3f}"


def swing_rows(streams):
    """Models that are right on average. Incidents and loss are means over the streams."""
    for name, (rows_a_day, days, scores, deviation, days_late) in scenarios.SWINGS.items():
        cells = []
        for step in 0, 0.5:
            incidents = change = 0.0
            for rng in generators(name, streams):
                stream = scenarios.daily_swings(rng, rows_a_day, days, scores, deviation, step)
                watch, served = served_by_watch(stream, rows_a_day * days_late)
                ours, raw = (peers.log_loss(each, stream.truth) for each in (served, expit(stream.logits)))
                incidents, change = incidents + watch.status().alarms, change + 1000 * (ours - raw)
            cells += [f"{incidents / streams:.1f}", f"{change / streams:+.2f}"]
        yield name, days, *cells


def delays(stream):
    """Rows from the change to each detector's first alarm after it; None for a miss."""
    watch = watched(stream)
    rows = {"calibwatch": (stream.row_at(each.at) for each in watch.incidents)}
    if stream.width == 1:
        rows |= {peer: peers.alarm_rows(peer, stream) for peer in peers.DETECTORS}
    found = {
        name: next((row - CALM_ROWS for row in each if row >= CALM_ROWS), None) for name, each in rows.items()
    }
    if stream.width == 1:
        found["Oracle"] = peers.oracle_delay(stream, CALM_ROWS)
    return found, len(watch.incidents)


def delay_rows(kinds, seeds, columns):
    ratios = []
    for name, (scores, change) in kinds.items():
        runs = [delays(scenarios.changing(rng, scores, change)) for rng in generators(name, seeds)]
        medians, cells = {}, dict.fromkeys(columns, "-")
        for column in runs[0][0]:
            found = [run[column] for run, _ in runs]
            medians[column] = np.median([CHANGED_ROWS if each is None else each for each in found])
            cells[column] = f"{medians[column]:,.0f}" + (f" ({found.count(None)})" if None in found else "")
        if "ADWIN, residual" in medians:
            ratios.append(medians["ADWIN, residual"] / medians["calibwatch"])
        ratio = f"{ratios[-1]:.2f}" if "ADWIN, residual" in medians else "-"
        yield name, *cells.values(), ratio, f"{np.mean([incidents for _, incidents in runs]):.2f}"
    if ratios:
        yield "geometric mean", *[""] * len(columns), f"{gmean(ratios):.2f}", ""


def rate_rows(seeds, calm_rows=1_000_000):
    """A busy model is held to the budget by time, so its alarms need more evidence."""
    change = scenarios.DRIFTS["intercept +0.4"]
    found = {0.3: [], 10: [], 1000: []}
    for rng in generators("rate", seeds):
        stream = scenarios.changing(rng, *change, calm_rows)
        for rate, each in found.items():
            timed = replace(stream, seconds_a_row=1 / rate)
            rows = (timed.row_at(incident.at) - calm_rows for incident in watched(timed).incidents)
            each.append(next((row for row in rows if row >= 0), CHANGED_ROWS))
    return ((f"{rate:,}", f"{np.median(each):,.0f}") for rate, each in found.items())


def regime_rows(seeds):
    for name, size in ("small", 0.5), ("medium", 1.0), ("large", 1.6):
        excess, versions = Counter(), 0
        for rng in generators(name, seeds):
            stream = scenarios.regimes(rng, size=size)
            watch, ours = served_by_watch(stream)
            versions += watch.current.version / seeds
            everyone = {"ours": ours, "scheduled": peers.scheduled(stream), "never": expit(stream.logits)}
            everyone |= {step: peers.online_logistic(stream, step) for step in ONLINE_STEPS}
            least = peers.log_loss(stream.truth, stream.truth)
            for rival, served in everyone.items():
                excess[rival] += 1000 * (peers.log_loss(served, stream.truth) - least) / seeds
        rivals = min(excess[step] for step in ONLINE_STEPS), excess["scheduled"], excess["never"]
        cells = (f"{each:.2f} ({each / excess['ours']:.1f}x)" for each in rivals)
        yield name, f"{excess['ours']:.2f}", f"{versions:.0f}", *cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="fewer seeds and shorter runs")
    parser.add_argument("--long", action="store_true", help="only false alarms, in 40M events of each kind")
    options = parser.parse_args()
    if options.long:
        print_table("Sound streams", ["Stream", "Labelled events", "Alarms", "Versions"], long_quiet_rows())
        return
    streams, seeds = (1, 8) if options.quick else (10, 32)

    header = ["Stream", "Events", "Alarms", "Versions", *peers.DETECTORS]
    print_table("Sound streams", header, quiet_rows(scenarios.SOUND, streams))
    print_table("At the limits", header, quiet_rows(scenarios.STRAINED, max(streams // 2, 1)))
    header = ["Stream", "Added log loss, in thousandths"]
    print_table("The cost of false alarms", header, cluster_loss_rows(max(streams // 2, 1)))
    header = ["Swings, labels", "Days", "Incidents", "Loss", "Incidents with a step", "Loss with a step"]
    print_table("Daily swings; log loss over raw, in thousandths", header, swing_rows(streams))
    columns = ["calibwatch", *peers.DETECTORS, "Oracle"]
    header = ["Change", *columns, "ADWIN / calibwatch", "Incidents"]
    print_table("Delay", header, delay_rows(scenarios.DRIFTS | scenarios.CLASS_DRIFTS, seeds, columns))
    print_table(
        "Delay, on kinds not used for tuning", header, delay_rows(scenarios.UNSEEN_DRIFTS, seeds, columns)
    )
    print_table("Delay on a busy model", ["Events a second", "Delay"], rate_rows(seeds // 2))
    header = ["Changes", "calibwatch", "Versions", "Online logistic regression", "On a schedule", "No refit"]
    print_table("Excess log loss, in thousandths", header, regime_rows(seeds))


if __name__ == "__main__":
    main()
