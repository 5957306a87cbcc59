"""Thresholds and money."""

from collections.abc import Sequence

import msgspec

from calib_core.money import money_report, sized_money_report
from calib_core.thresholds import threshold_reports
from calibwatch.engine.model_version import ModelVersion
from calibwatch.engine.windows.buckets import Bucket
from calibwatch.engine.windows.stakes import SIZE_ROWS, segment_row, summed_money
from calibwatch.engine.windows.tally import VIEWS
from calibwatch.settings import ModelSettings
from calibwatch.views.plain import View


def stakes_view(
    model_version: ModelVersion, buckets: Sequence[Bucket], settings: ModelSettings, view: str, segment: int
) -> View:
    """What a report has of them, if the model has any. A segment, by its number, has money alone."""
    result: View = {}
    if settings.thresholds and not segment:
        sums, are_estimated = model_version.windows.around(buckets, settings.thresholds)
        reports = threshold_reports(
            settings.thresholds, sums[:, VIEWS.index(view)], model_version.dispersion()
        )
        result["thresholds"] = [
            each | {"estimated": flag} for each, flag in zip(reports, are_estimated, strict=True)
        ]
    if segment:
        (money,) = segments_money(model_version, buckets, view, [segment])
    else:
        sums = summed_money(bucket.stakes for bucket in buckets)[:SIZE_ROWS, VIEWS.index(view)]
        money = sized_money_report(sums, model_version.dispersion())
    return result | {"money": money} if money else result


def segments_money(
    model_version: ModelVersion, buckets: Sequence[Bucket], view: str, numbers: Sequence[int]
) -> list[View | None]:
    sums, dispersion = (
        summed_money(bucket.stakes for bucket in buckets)[:, VIEWS.index(view)],
        model_version.dispersion(),
    )
    return [
        money_report(sums[row], dispersion) if row < len(sums) else None for row in map(segment_row, numbers)
    ]


def traffic_view(model_version: ModelVersion, settings: ModelSettings) -> list[View]:
    """For each threshold, the share of the latest predictions that were served at or above it."""
    traffic = model_version.head.traffic
    return [
        {
            "threshold": threshold,
            "share_above": traffic.share_above(threshold) if traffic else None,
            "predictions": len(traffic.served) if traffic else 0,
        }
        for threshold in settings.thresholds
    ]


def proposal_flips(model_version: ModelVersion, settings: ModelSettings) -> View:
    """On the latest predictions as they are now, since that is what an approval would change."""
    watch, traffic = model_version.watch, model_version.head.traffic
    if not (traffic and settings.thresholds and (proposal := watch.refitter.registry.awaiting)):
        return {}
    maps = watch.current.calibrator, proposal.candidate.calibrator
    return {"flips": msgspec.to_builtins(traffic.flipped(*maps, settings.thresholds, model_version.segments))}
