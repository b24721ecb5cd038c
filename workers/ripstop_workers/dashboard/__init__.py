"""Flower, with rows that events change at once and the journal corrects."""
