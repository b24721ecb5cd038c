"""Agents: the ReAct loop as workflow code, and the steps that it is made of."""
