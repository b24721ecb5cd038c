"""Celery for ripstop: the broker that carries hints, the workers that consume them, and Flower."""

from ripstop_workers.launch import attach, background_flower, background_worker, connect, run_flower, run_worker

__all__ = ["attach", "background_flower", "background_worker", "connect", "run_flower", "run_worker"]
