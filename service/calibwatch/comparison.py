"""Two model versions on the ids that both scored: the answer that the service and files share."""

from collections.abc import Mapping
from typing import Any

from calib_core.arrays import Floats, Ints
from calib_core.comparison import FEWEST_OF_OTHER_OUTCOMES, compare, has_enough


def comparison(
    names: tuple[str, str],
    outcomes: Ints,
    views: Mapping[str, tuple[Floats, Floats]],
    weights: Floats | None,
    why_none: str,
) -> dict[str, Any]:
    """The last of the ``views`` decides."""
    results = {view: compare(outcomes, a, b, weights) for view, (a, b) in views.items()}
    *_, deciding = results
    better, called = results[deciding]["better"], dict(zip("ab", map(_called, names), strict=True))
    if not len(outcomes):
        reason = f"Cannot tell yet: {why_none}"
    elif better:
        reason = (
            f"{called[better]} is better: its {deciding} log loss is lower on {len(outcomes):,} shared ids."
        )
    elif not has_enough(outcomes):
        reason = (
            f"Cannot tell yet: under {FEWEST_OF_OTHER_OUTCOMES} of the {len(outcomes):,} shared ids have "
            "another outcome than the commonest."
        )
    else:
        reason = f"Cannot tell yet: chance could explain the difference on the {len(outcomes):,} shared ids."
    if (raw := results["raw"]["better"]) and raw != better:
        reason += f" Before calibration, {called[raw]} is better."

    def by_view(part: str) -> dict[str, Any]:
        return {view: result[part] for view, result in results.items()}

    return {
        "n": len(outcomes),
        **{
            side: {"model_version": name or None} | by_view(side)
            for side, name in zip("ab", names, strict=True)
        },
        "difference": by_view("difference"),
        "better": better,
        "reason": reason[0].upper() + reason[1:],
    }


def _called(version: str | None) -> str:
    return f"version {version}" if version else "the unversioned model"
