"""How early any test could be: python -m benchmarks.early_warning_oracle

The oracle knows the delay curve and the day of the change, and that counts are Poisson. It keeps the
service's tolerance and thresholds, and like the service it refits only once no speed could excuse the map.
"""

import numpy as np
from scipy import stats
from scipy.special import xlogy

RUNS, DAYS, POSITIVES_A_DAY = 1000, 90, 39
TOLERANCE, NATS_TO_WARN, NATS_TO_REFIT = 0.05, 7, 9
SPEEDS = np.append(1, 2 ** np.linspace(-3, 2, 81))
LOGNORMAL, EXPONENTIAL = stats.lognorm(0.6, scale=18).cdf, stats.expon(scale=18 / np.log(2)).cdf
FEEDS = {"as they come": (LOGNORMAL, 1), "exponential delays": (EXPONENTIAL, 1), "weekly": (LOGNORMAL, 7)}


def first_days(curve, shift, days_between_batches, random):
    """Of the warning and of the refit. Batches begin on a random day."""
    by_age = np.diff(curve(SPEEDS[:, None] * (np.arange(DAYS) + 0.5)), axis=1, prepend=0) + 1e-12
    so_far = random.poisson(POSITIVES_A_DAY * np.exp(shift) * by_age[0], (DAYS, DAYS)).cumsum(axis=0)
    warned = DAYS
    for day in range(1 + random.integers(days_between_batches), DAYS, days_between_batches):
        ages = np.arange(day)
        seen, due = so_far[day - 1 - ages, ages], POSITIVES_A_DAY * by_age[:, :day] * (day - ages)
        count, totals = seen.sum(), due.sum(axis=1)
        excused = np.clip(count, totals * np.exp(-TOLERANCE), totals * np.exp(TOLERANCE))
        of_count = xlogy(count, count / excused) - count + excused
        of_ages = np.log(due / totals[:, None]) @ seen
        warned = min(warned, day) if of_count[0] > NATS_TO_WARN else warned
        if of_ages.max() - (of_ages - of_count).max() > NATS_TO_REFIT:
            return min(warned, day), day
    return warned, DAYS


def main():
    random = np.random.default_rng(0)
    print("| Reports | Shift | Warned | After day 20 | Refitted | After day 60 |\n|---" + "|---:" * 5 + "|")
    for name, (curve, every) in FEEDS.items():
        for shift in (0.7, -0.7):
            days = np.array([first_days(curve, shift, every, random) for _ in range(RUNS)]).T
            cells = (
                f"{np.median(each):.0f} ({each.max()}) | {np.mean(each > target):.1%}"
                for each, target in zip(days, (20, 60), strict=True)
            )
            print(f"| {name} | {shift:+} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
