"""Schedules, their ticks, and the ticks that were skipped."""
