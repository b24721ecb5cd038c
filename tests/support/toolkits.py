"""Calls a built-in tool as a step would, with the JSON arguments of a model."""


def use(toolkit, tool, /, **arguments):
    return toolkit._send(tool, arguments)


def gated(toolkit):
    """The names of the tools that wait for a person."""
    return {tool["name"] for tool in toolkit.discover() if toolkit._step_for(tool["origin"], tool["effect"]).approval}
