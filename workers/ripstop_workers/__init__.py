"""Celery: the only user of celery, kombu, redis and flower."""
