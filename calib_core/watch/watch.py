"""One line of one model: its versions, and the decisions that change them."""

from typing import Self

import msgspec

from calib_core.calibrators import Calibrator, Identity
from calib_core.watch.records import Decision, Incident, Settled, Source, Version, WatchPolicy, WatchStatus


class Watch(msgspec.Struct):
    width: int
    versions: list[Version]
    incidents: list[Incident] = []
    decisions: list[Decision] = []
    judged: int = 0
    pinned: bool = False

    @classmethod
    def start(cls, width: int, at: float) -> Self:
        return cls(width, [Version(0, at, Identity(), "initial", "scores are served as they come")])

    @property
    def current(self) -> Version:
        return self.versions[-1]

    def version(self, number: int) -> Version | None:
        return next((each for each in self.versions if each.version == number), None)

    def observe(self, rows: Settled, policy: WatchPolicy) -> list[tuple[int, int]]:
        self.judged += len(rows.outcomes)
        return []

    def status(self) -> WatchStatus:
        return WatchStatus(False, False, [], 0.0, self.judged, False, self.pinned, None, False, 0, 0, 0, 0)

    def register(self, calibrator: Calibrator, at: float, reason: str) -> Version:
        return self._add(calibrator, at, "registered", reason)

    def rollback(self, at: float, to: int | None = None) -> Version:
        target = self.version(self.current.version - 1 if to is None else to)
        if target is None:
            raise ValueError("there is no such version to go back to")
        return self._add(target.calibrator, at, "rollback", f"back to version {target.version}")

    def pin(self, at: float, version: int | None = None) -> Version:
        if version not in (None, self.current.version):
            self.rollback(at, version)
        self.pinned = True
        return self.current

    def unpin(self, at: float) -> Version:
        self.pinned = False
        return self.current

    def approve(self, at: float) -> Version:
        raise ValueError("no map is waiting for approval")

    def refit(self, at: float, policy: WatchPolicy) -> Version:
        raise ValueError("no candidate beats the current map")

    def _add(self, calibrator: Calibrator, at: float, source: Source, reason: str) -> Version:
        self.versions.append(Version(self.current.version + 1, at, calibrator, source, reason))
        return self.current
