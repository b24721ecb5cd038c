"""Joins scores of different kinds, and picks the best."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

_KEYWORD_SHARE = 0.25


def standard(scores: NDArray[Any]) -> NDArray[Any]:
    """Each score's distance from their mean, in standard deviations. All are 0 if the scores are alike."""
    spread = scores.std() if len(scores) else 0
    standardised: NDArray[Any] = (scores - scores.mean()) / spread if spread > 1e-6 else scores * 0
    return standardised


def mix(keyword: NDArray[Any], similarity: NDArray[Any]) -> NDArray[Any]:
    """One score for each text. Unlike a mix of ranks, it keeps how far a match stands out."""
    mixed: NDArray[Any] = _KEYWORD_SHARE * standard(keyword) + (1 - _KEYWORD_SHARE) * standard(similarity)
    return mixed


def top(scores: NDArray[Any], k: int) -> list[int]:
    """The positions of the `k` highest scores, best first. Of equal scores, the earlier wins."""
    import numpy as np

    if (k := min(k, len(scores))) <= 0:
        return []
    reaching = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return [int(at) for at in reaching[np.argsort(-scores[reaching], kind="stable")[:k]]]
