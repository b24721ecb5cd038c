"""Budgets: limits on what a run and its children spend on models."""
