"""Places steps on a time axis, in percent of its width."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

_LONG_WAIT = 60.0
_THINNEST = 0.5  # percent, so that the quickest step can be seen


class Bar(NamedTuple):
    x: str
    width: str


class Scale:
    """Linear, except that a long time in which nothing begins or ends is cut short: three days of waiting for a
    manager would leave no room for the steps around them."""

    def __init__(self, moments: Iterable[float], long_wait: float = _LONG_WAIT) -> None:
        self._moments = sorted(set(moments)) or [0.0]
        self.length = self._moments[-1] - self._moments[0]
        gaps = [later - earlier for earlier, later in pairwise(self._moments)]
        long = [gap for gap in gaps if gap > long_wait]
        cut_to = min(max(self.length - sum(long), 0.001) / (len(long) + 1), long_wait)
        self._places = [0.0, *accumulate(cut_to if gap > long_wait else gap for gap in gaps)]
        self.cuts = [self.bar(start, end) for start, end in pairwise(self._moments) if end - start > long_wait]

    def bar(self, start: float, end: float) -> Bar:
        """Both must be among the moments."""
        left, right = self._percent(start), self._percent(end)
        return Bar(f"{min(left, 100 - _THINNEST):.2f}%", f"{max(right - left, _THINNEST):.2f}%")

    def _percent(self, moment: float) -> float:
        return 100 * self._places[bisect_right(self._moments, moment) - 1] / (self._places[-1] or 1)
