"""Earned autonomy: decisions, the ladders that they climb, and the ledger that is their evidence."""
