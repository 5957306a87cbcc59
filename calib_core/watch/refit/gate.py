"""Whether the mixture is worth a new version, and the simplest map that stands for it."""

import math
from typing import NamedTuple, Self

import numpy as np

from calib_core.arrays import Floats, Records, dtype_of
from calib_core.compiled import compiled_stage, compiled_step
from calib_core.watch.refit.filters import without_shifts
from calib_core.watch.refit.fit import CROSS, DIAGONAL, information_of, product

# Maps this near each other, in tolerances, are the same. Less gives more versions, and nearer the truth.
SAME_MAP = 0.8
# Distances are measured on the scores of about this many blocks: steadier with more, and staler.
MEMORY_BLOCKS = 32


class Permission:
    """What the policy, the pin and the phase allow. Times are on the predictions' clock.

    A version is made once holding the old map is expected to have lost ``version_cost`` nats. It reaches
    production ``seconds_to_serve`` later.
    """

    tolerance: float
    version_cost: float
    may_scale: bool
    may_shift: bool
    shape_is_base: bool
    is_alarmed: bool
    has_drifted: bool
    wanders: bool
    may_change: bool
    may_follow: bool
    offsets_are_due: bool
    not_before: float
    seconds_between_versions: float
    seconds_to_serve: float


class Verdict:
    """``gap`` is the root mean square on the logit from the served point to the target.

    A change ``is_forced`` when the shape has changed under the served point.
    """

    gap: float
    regret: float
    is_base: bool
    is_due: bool
    is_forced: bool


class Gate(NamedTuple):
    """``served`` is the point of the current map, or of the one that waits for approval."""

    permission: Records
    verdict: Records
    curvature: Floats
    served: Floats
    target: Floats

    @classmethod
    def start(cls, width: int) -> Self:
        records = np.zeros(1, dtype_of(Permission)), np.zeros(1, dtype_of(Verdict))
        return cls(*records, np.zeros((3, 1 + width)), unchanged(width), unchanged(width))


def unchanged(width: int) -> Floats:
    """The point that leaves the shape as it is."""
    return np.eye(1, 1 + width).ravel()


@compiled_step
def _gap(curvature: Floats, one: Floats, other: Floats, apart: Floats) -> float:
    for k in range(len(one)):
        apart[k] = one[k] - other[k]
    return math.sqrt(max(product(curvature, apart, apart), 0.0) / information_of(curvature))


@compiled_stage
def choose_target(gate: Gate, fit: Floats, stretch: float, mixture: Floats, scratch: Floats) -> None:
    """The base if the mixture is as good as that, else a temperature if it is, else the mixture.

    Where shifts are not allowed, the mixture itself becomes the nearest temperature.
    """
    permission: Permission = gate.permission[0]
    verdict: Verdict = gate.verdict[0]
    curvature, target, same = gate.curvature, gate.target, SAME_MAP * permission.tolerance
    for kind in (DIAGONAL, CROSS):
        for k in range(len(mixture)):
            curvature[kind, k] += (fit[kind, k] - curvature[kind, k]) / MEMORY_BLOCKS
    target.fill(0.0)
    target[0] = 1.0
    verdict.is_base = permission.shape_is_base and _gap(curvature, target, mixture, scratch) < same
    if not verdict.is_base:
        without_shifts(target, mixture, curvature)
        if not permission.may_shift:
            for k in range(len(mixture)):
                mixture[k] = target[k]
        elif not (permission.may_scale and _gap(curvature, target, mixture, scratch) < same):
            for k in range(len(mixture)):
                target[k] = mixture[k]
    verdict.gap = _gap(curvature, target, gate.served, scratch)
    ignored = 0.0 if verdict.is_base else same / 2 if permission.is_alarmed else same
    verdict.regret += stretch * information_of(fit) * (verdict.gap**2 - ignored**2) / 2
    verdict.regret = min(verdict.regret, 2 * permission.version_cost) if verdict.regret > 0 else 0.0
    verdict.is_due = verdict.regret >= permission.version_cost and verdict.gap > ignored
