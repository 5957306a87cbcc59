"""The versions of one model version's map, and the log of what was decided about them."""

from bisect import bisect_right
from operator import attrgetter
from typing import Self

import msgspec

from calib_core.calibrators import Calibrator, Identity
from calib_core.watch.records import Decision, Evidence, News, Proposal, Source, Version

MOST_VERSIONS, FEWEST_VERSIONS = 10_000, 8
MOST_NUMBERS = 100_000
MOST_DECISIONS = 200


class Registry(msgspec.Struct, dict=True):
    """``versions`` holds version 0 and the latest others, by rising number.

    ``undecided`` counts the proposals since a version was made, a pin set or a proposal ``declined``.
    """

    versions: list[Version]
    decisions: list[Decision] = []
    pinned: bool = False
    awaiting: Proposal | None = None
    numbers_kept: int = 0
    promotions: int = 0
    rejections: int = 0
    rollbacks: int = 0
    declined: Proposal | None = None
    undecided: int = 0

    def __post_init__(self) -> None:
        self.news: list[News] = []

    @classmethod
    def start(cls, at: float) -> Self:
        return cls([Version(0, at, Identity(), "initial", "scores are served as they come")])

    @property
    def current(self) -> Version:
        return self.versions[-1]

    def find(self, number: int) -> Version | None:
        found = self.versions[bisect_right(self.versions, number, key=attrgetter("version")) - 1]
        return found if found.version == number else None

    def require(self, number: int) -> Version:
        found = self.find(number)
        if found is None:
            why = "is no longer kept" if 0 <= number < self.current.version else "does not exist"
            raise ValueError(f"version {number} {why}; the current one is {self.current.version}")
        return found

    def predecessor(self) -> Version:
        """Where a rollback leads. One rollback after another keeps going back."""
        version: Version | None = self.current
        while version and version.source == "rollback" and version.evidence:
            version = self.find(version.evidence["restores"])
        if version is None or version.version == 0:
            raise ValueError("there is no earlier version to go back to")
        return self.require(version.version - 1)

    def base(self) -> Version:
        """The registered map that the current one comes from, or else version 0."""
        version: Version | None = self.current
        while version and version.source not in ("initial", "registered"):
            restores = (version.evidence or {}).get("restores")
            earlier = self.versions[
                bisect_right(self.versions, version.version, key=attrgetter("version")) - 2
            ]
            version = earlier if restores is None else self.find(restores)
        return version or self.versions[0]

    def restore(self, target: Version, at: float, reason: str, evidence: Evidence | None = None) -> Version:
        evidence = {"restores": target.version} | (evidence or {})
        return self.add(target.calibrator, at, "rollback", reason, target.fitted_on, evidence)

    def reject(self, at: float, reason: str, evidence: Evidence | None = None) -> None:
        self.log(at, "rejected", reason, evidence)
        self.rejections += 1

    def add(
        self,
        calibrator: Calibrator,
        at: float,
        source: Source,
        reason: str,
        fitted_on: Evidence | None = None,
        evidence: Evidence | None = None,
    ) -> Version:
        return self.append(
            Version(self.current.version + 1, at, calibrator, source, reason, fitted_on, evidence)
        )

    def append(self, version: Version) -> Version:
        self.withdraw_proposal(version.at, f"version {version.version} came first")
        self.versions.append(version)
        self.undecided = 0
        self.promotions += version.source == "refit"
        self.rollbacks += version.source == "rollback"
        action = {"refit": "promoted", "rollback": "rolled_back"}.get(version.source, version.source)
        evidence = {"version": version.version} | (version.evidence or {})
        self._keep(Decision(version.at, action, version.reason, evidence), version)
        # The oldest go first, except version 0; large maps leave room for fewer.
        self.numbers_kept += version.calibrator.size
        while len(self.versions) > (MOST_VERSIONS if self.numbers_kept <= MOST_NUMBERS else FEWEST_VERSIONS):
            self.numbers_kept -= self.versions.pop(1).calibrator.size
        return version

    def log(self, at: float, action: str, reason: str, evidence: Evidence | None = None) -> None:
        decision = Decision(at, action, reason, evidence)
        self._keep(decision, decision)

    def _keep(self, decision: Decision, news: News) -> None:
        self.news.append(news)
        self.decisions.append(decision)
        del self.decisions[:-MOST_DECISIONS]

    def propose(self, proposal: Proposal) -> None:
        self.withdraw_proposal(proposal.at, f"later evidence calls for another map, {proposal.id}")
        self.awaiting, self.undecided = proposal, self.undecided + 1
        facts = {name: each for name, each in proposal.to_dict().items() if name not in ("id", "at")}
        self.log(proposal.at, "proposed", facts.pop("summary"), {"proposal": proposal.id} | facts)

    def withdraw_proposal(self, at: float, reason: str) -> None:
        if self.awaiting:
            self.log(at, "withdrawn", reason, {"proposal": self.awaiting.id})
        self.awaiting = self.declined = None

    def decide(self, asked: str | None) -> Proposal:
        """Take the proposal that a person means. Without an id, there must be no doubt of which they saw."""
        waiting = self.awaiting
        if waiting and (asked == waiting.id or (asked is None and self.undecided == 1)):
            self.awaiting, self.undecided = None, 0
            return waiting
        now = f"{waiting.id} is waiting for approval" if waiting else "no map is waiting for approval"
        if asked is not None:
            raise ValueError(f"proposal {asked!r} {self._fate(asked)}; {now}")
        if waiting:
            made = f"{self.undecided} maps have been proposed since the last decision"
            raise ValueError(f"{made}; {now}: review it, and give its id as the proposal")
        raise ValueError(now)

    def _fate(self, asked: str) -> str:
        for decision in reversed(self.decisions):
            if (decision.evidence or {}).get("proposal") == asked:
                return f"was {decision.action} ({decision.reason})"
        return "is not a recent one of this model version"
