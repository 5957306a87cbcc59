"""Late labels on a sound model and on a drifting one: python -m benchmarks.late_labels"""

import statistics

from scenarios.engine import DAY, START, Engine
from scenarios.late_labels import PATTERNS, late_events, play

SEEDS = range(100, 110)
CHANGE = START + 30 * DAY

print("| Labels | Sound: alarms | Sound: versions | Drift: caught | Median days to alarm | Drift: refitted |")
print("|---|---:|---:|---:|---:|---:|")
for pattern in PATTERNS:
    sound = [
        play(Engine(), late_events(pattern, seed, mean=mean)).watch() for seed in SEEDS for mean in (-1, -4)
    ]
    drifting = [play(Engine(), late_events(pattern, seed, shift=0.7)).watch() for seed in SEEDS]
    days = [(watch.incidents[0].at - CHANGE) / DAY for watch in drifting if watch.incidents]
    cells = (
        pattern,
        sum(len(watch.incidents) for watch in sound),
        sum(watch.current.version for watch in sound),
        f"{sum(delay > 0 for delay in days)} of {len(drifting)}",
        f"{statistics.median(days):.1f}" if days else "",
        sum(watch.current.version > 0 for watch in drifting),
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)
