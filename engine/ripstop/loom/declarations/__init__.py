"""Turns a script's declarations into agents, budgets and tools. Checking them loads none of those."""

from ripstop.loom.declarations.checker import problems as problems
from ripstop.loom.declarations.tables import BUILT_INS as BUILT_INS
from ripstop.loom.declarations.tables import settings_of as settings_of
