"""Starts, follows and decides runs. It needs the database and the broker, and none of the workflows' code."""

from ripstop.client.client import Client
from ripstop.client.info import ApprovalInfo, RunInfo, StepInfo, Usage
from ripstop.client.run import Run

__all__ = ["ApprovalInfo", "Client", "Run", "RunInfo", "StepInfo", "Usage"]
