"""A model's two clocks: when events are received, and the timestamps that they carry.

Ages are in uptime, which leaves out the time when nothing could be received: a label that sat in a queue
while the service was down has not missed its horizon.
"""

import math
from typing import Annotated

import numpy as np

from calib_core.arrays import Floats, Ints, Records, dtype_of
from calib_core.compiled import compiled, compiled_step
from calibwatch.engine.tables import Table
from calibwatch.intake.batch import REJECTED, TIME_STATED, EventRecord


class Clock:
    now: int  # whole seconds, as far as the join has come
    downtime: int
    received: float  # the latest receipt
    latest: float  # the latest stated timestamp: the watermark of event time
    last_dated: float  # the same, leaving out the outcome_timestamp of pairs
    known_since: float  # the first receipt. What is dated before it is old, and goes by event time


class Arrival:
    """One event's place in time."""

    received: float
    latest: float
    starts_moment: bool  # time has moved on: nothing from here on belongs with the events before
    ends_request: bool
    is_last: bool  # no more is to come of an open delivery
    marks: Annotated[int, "u1"]  # for its row, if it is of a backlog


CLOCK, ARRIVAL = dtype_of(Clock), dtype_of(Arrival)


@compiled_step
def uptime(clock: Clock) -> int:
    return clock.now - clock.downtime


@compiled_step
def age_of(clock: Clock, received: int) -> int:
    """``received`` is an uptime, modulo 2**32."""
    return (uptime(clock) - received) & 0xFFFFFFFF


@compiled
def arrivals_of(
    clocks: Table[Clock], events: Table[EventRecord], received: Floats, requests: Ints
) -> Records:
    """Moves the clock over the events. ``requests`` numbers each one's request, or is empty for a replay.

    In a replay a moment is a timestamp, and undated events follow one another. Old events that come in a
    request are cut into the same moments, wherever that request is in time order.
    """
    clock, result = clocks[0], np.zeros(len(events), ARRIVAL)
    if clock.known_since == math.inf:
        clock.known_since = received[0]
    earliest_to_come = np.empty(len(events))
    for i in range(len(requests) - 1, -1, -1):
        result[i].ends_request = i + 1 == len(events) or requests[i + 1] != requests[i]
        later = math.inf if result[i].ends_request else earliest_to_come[i + 1]
        earliest_to_come[i] = min(later, events[i].time) if events[i].flags & TIME_STATED else later
    for i in range(len(events)):
        arrival: Arrival = result[i]
        if len(requests):
            arrival.starts_moment = clock.last_dated < earliest_to_come[i] < clock.known_since
        else:
            arrival.starts_moment = received[i] > clock.received
            arrival.ends_request = not events[i].flags & (TIME_STATED | REJECTED)
        if events[i].flags & TIME_STATED:
            clock.last_dated = max(clock.last_dated, events[i].time)
            clock.latest = max(clock.latest, events[i].time + events[i].outcome_lag)
        clock.received = max(clock.received, received[i])
        arrival.received, arrival.latest = clock.received, clock.latest
    return result
