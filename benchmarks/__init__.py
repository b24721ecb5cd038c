"""Measurements on real processes: `make bench` and `make chaos`."""
