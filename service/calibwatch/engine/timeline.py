"""What the receipt times in a partition's log say of the clocks that wrote them."""

import math

import msgspec

HEARTBEAT_SECONDS = 120
"""A log whose models remember ids gets a tick this often, even when none waits. More is cheaper, and
lets more downtime pass for waiting."""
LEAP_SECONDS = 600
"""A longer step forward is downtime for every id, and a longer step back is more than workers' skew."""
# A leap can be taken back for this long. Longer mends a clock that was wrong longer, and trusts a slow one.
DOUBTED_SECONDS = 7 * 86400
# A log's first record leaps from 1970. A step back of more than this is a clock that has lost the date.
LONGEST_LEAP_SECONDS = 3650 * 86400


class Timeline(msgspec.Struct):
    """``clock`` is the latest time, and ``last`` the last record's. Some records lag by ``skew``.

    ``leap`` is the longest recent step forward, which ended at ``leapt_to``.
    """

    clock: float = 0
    last: float = 0
    skew: float = 0
    leap: float = 0
    leapt_to: float = 0

    def step(self, at: float, downtime_after_seconds: float | None) -> float:
        """Seconds of downtime before a record; or, below 0, how far a clock that was ahead has been set back.

        A worker whose clock is ahead leaves gaps that the other workers' records have in fact filled.
        """
        step, is_live = at - self.clock, downtime_after_seconds is not None
        silence = at - max(self.clock, self.last + self.skew)
        self.last, self.clock = at, max(self.clock, at)
        if self.clock - self.leapt_to > DOUBTED_SECONDS:
            self.leap = 0
        if silence > (downtime_after_seconds or math.inf):
            self.skew = 0
            if step > max(self.leap, LEAP_SECONDS):
                self.leap, self.leapt_to = min(step, LONGEST_LEAP_SECONDS), at
            return step
        if is_live and self.leap and LEAP_SECONDS < -step <= self.leap + LEAP_SECONDS:
            self.clock, self.leap, self.skew = at, 0, 0
            return step
        if -step <= LEAP_SECONDS:
            self.skew = max(self.skew, -step)
        return 0
