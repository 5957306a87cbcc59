"""Where a model stands between drift and repair, and what moves it on. docs/statistics.md has the diagram.

- ``steady``: no alarm, and no refit without one.
- ``drifting``: an alarm stands, and the map has not been changed.
- ``confirming``: a refit is served, and has to work the alarm off.
- ``on_trial``: so has a map that an operator chose, or that was gone back to. Only new evidence overrules it.
- ``following``: a drift was mended lately, so the next change is followed without waiting for its alarm.
- ``wandering``: the map has to keep moving. That is no alarm while the error stays within the tolerance.
"""

import math
from typing import Literal, NamedTuple

import msgspec

from calib_core.watch.detect.detector import INFORMATION_TO_CLEAR
from calib_core.watch.detect.dispersion import CLUSTERED, INDEPENDENT

Phase = Literal["steady", "drifting", "confirming", "on_trial", "following", "wandering"]
ALARMED: tuple[Phase, ...] = ("drifting", "confirming", "on_trial")

# About 60,000 rows. Following for longer is quicker on the next change, and makes more versions by chance.
FOLLOWING_INFORMATION = 10_000.0
# One step is mended in fewer versions than this. Less calls a model wandering sooner, and hides its steps.
WANDERING_VERSIONS, WANDERING_VERSIONS_IN_CLUSTERS, VERSIONS_MEMORY_INFORMATION = 24.0, 4.0, 2000.0
# And within this much information. Waiting longer keeps a wandering model in alarm for longer.
STEP_INFORMATION = 600.0
# In nats: what a version must be expected to gain, which grows with their number. Less makes more of them.
VERSION_COST = 0.2


class Signs(NamedTuple):
    """``is_wrong``: a test says so. ``is_news``: it does on rows since the last choice of map.

    The present error ``is_off`` if its interval lies outside the tolerance, and ``is_far_off`` if by much.
    """

    is_wrong: bool
    is_news: bool
    is_off: bool
    is_far_off: bool
    may_refit: bool
    dispersion: float


class Course(msgspec.Struct):
    """Times are in information. ``versions`` counts the recent refits, and fades."""

    phase: Phase = "steady"
    since: float = 0.0
    alarmed_at: float = 0.0
    refitted_at: float = 0.0
    versions: float = 0.0

    def advance(self, signs: Signs, now: float) -> None:
        self.enter(self._next(signs, now), now)

    def note_refit(self, now: float) -> None:
        self.versions = self.recent_versions(now) + 1
        self.refitted_at = now
        if self.phase in ALARMED:
            self.enter("confirming", now)

    def note_choice(self, now: float) -> None:
        self.versions, self.since = 0.0, now
        self.phase = "on_trial" if self.phase in ALARMED else "steady"

    def enter(self, phase: Phase, now: float) -> None:
        if phase in ALARMED and self.phase not in ALARMED:
            self.alarmed_at = now
        if (self.phase, phase) == ("confirming", "following"):
            self.versions = 0.0
        if phase != self.phase:
            self.phase, self.since = phase, now

    @property
    def version_cost(self) -> float:
        return VERSION_COST * math.sqrt(1 + self.recent_versions(max(self.since, self.refitted_at)))

    def map_has_stood(self, now: float) -> bool:
        """A newer refit may be a passing guess, which must be neither left standing nor tested for drift."""
        return now - self.refitted_at >= INFORMATION_TO_CLEAR

    def recent_versions(self, now: float) -> float:
        return self.versions * math.exp((self.refitted_at - now) / VERSIONS_MEMORY_INFORMATION)

    def _next(self, signs: Signs, now: float) -> Phase:
        has_lasted, versions = now - self.since >= INFORMATION_TO_CLEAR, self.recent_versions(now)
        enough = WANDERING_VERSIONS_IN_CLUSTERS if signs.dispersion > CLUSTERED else WANDERING_VERSIONS
        wanders = signs.may_refit and versions >= enough and now - self.alarmed_at >= STEP_INFORMATION
        is_mended = not signs.is_wrong and self.map_has_stood(now)
        match self.phase:
            case "steady" if signs.is_wrong:
                return "drifting"
            case "drifting" if not (signs.is_wrong or signs.is_off):
                return "steady"
            case "on_trial" if signs.is_news:
                return "drifting"
            case "on_trial" if has_lasted and not signs.is_wrong:
                return "steady"
            case "confirming" if has_lasted and signs.is_news and not signs.may_refit:
                return "drifting"
            case "confirming" if has_lasted and (wanders or is_mended) and not signs.is_off:
                return "wandering" if wanders else "following"
            case "following" if wanders or signs.is_wrong:
                return "wandering" if wanders else "drifting"
            case "following" if now - self.since > FOLLOWING_INFORMATION and self.map_has_stood(now):
                # Among clusters the next alarm is slow to come, and a map left standing would go stale.
                return "wandering" if signs.may_refit and signs.dispersion > CLUSTERED else "steady"
            case "wandering" if signs.is_far_off:
                return "drifting"
            case "wandering" if not signs.may_refit:
                return "steady"
            case "wandering" if signs.dispersion < INDEPENDENT and versions < WANDERING_VERSIONS / 2:
                return "following"
        return self.phase
