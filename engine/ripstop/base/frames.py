"""Shows where another thread is."""

import sys
from types import FrameType


def frame_of(thread: int | None) -> FrameType | None:
    """Its innermost frame, or None if it has ended."""
    return sys._current_frames().get(thread or 0)
