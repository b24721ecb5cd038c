"""One operation on many runs: it is counted first, and then carried out on exactly what was counted."""

from ripstop.client.bulk.operations import Bulk, BulkPlan
from ripstop.client.bulk.reports import BulkReport

__all__ = ["Bulk", "BulkPlan", "BulkReport"]
