"""What a step, a toolkit or a server reaches. It reads their options only: no server is started or asked."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath
from typing import Any, cast

from ripstop import tools
from ripstop.kernel.approvals import Approval
from ripstop.kernel.steps import Step
from ripstop.knowledge.knowledge import Knowledge
from ripstop.loom.auditing.profiles import UNKNOWN, Access, Gate, Reach, Trait
from ripstop.tools.builtin.shell import _RUNS_OTHERS
from ripstop.tools.remote import RemoteSource
from ripstop.tools.source import ToolSource
from ripstop.tools.toolkit import Toolkit

_DOWNLOADERS = {"curl", "wget", "git", "gh", "ssh", "scp", "rsync", "nc"}
_Powers = tuple[dict[Reach, bool], dict[Trait, bool]]


def unknown(name: str, kind: str = "step") -> Access:
    return Access(name, kind, UNKNOWN, traits=frozenset(["opaque"]))


def of_step(step: Step[..., Any]) -> Access:
    if step.reach is not None:
        access = Access(step.name, "step", cast(frozenset[Reach], step.reach))
        if step.policy.effect != "read" and step.reach and not access.act:  # its effect says that it changes something
            access = replace(access, reach=access.reach | {"writes"})
    else:
        access = only_reading(unknown(step.name)) if step.policy.effect == "read" else unknown(step.name)
    return replace(access, approval=_gate([step.approval]))


def of_knowledge(name: str) -> Access:
    return Access(name, "knowledge", frozenset(["reads"]), traits=frozenset(["documents"]))


def of_source(source: ToolSource) -> Access:
    if isinstance(source, Knowledge):
        return of_knowledge(source.name)
    if not isinstance(source, RemoteSource):
        return of_step(source.step)
    kind, (reach, traits) = _kind(source), _powers(source)
    if gateway := getattr(source, "_gateway", None):
        traits |= {"private network": bool(gateway._guard._networks), "plain http": gateway._allow_http}
        reach["reads"] = reach.get("reads", False) or (traits["private network"] and "fetches" in reach)
    access = Access(
        source.name, kind, frozenset(filter(reach.get, reach)), traits=frozenset(filter(traits.get, traits))
    )
    if not access.act or not (acting := _acting_tools(source)):
        return only_reading(access)
    approvals = (source._rules.approval(tool, source._is_gated(tool, "once")) for tool in acting)
    return replace(access, approval=_gate(approvals))


def only_reading(access: Access) -> Access:
    return replace(access, reach=access.reach & {"fetches", "reads"}, traits=access.traits - {"overwrites"})


def _kind(source: RemoteSource) -> str:
    return "Files" if isinstance(source, tools.Files) else type(source).__name__


def _gate(approvals: Iterable[Approval | None]) -> Gate:
    rules = list(approvals)
    if None in rules:
        return "never"
    return "sometimes" if any(rule and (rule.when or rule.ladder) for rule in rules) else "always"


def _acting_tools(source: RemoteSource) -> list[str]:
    """The offered tools that may change something. For a server, "*" stands for all that no rule names."""
    rules = source._rules
    if isinstance(source, Toolkit):
        named = [name for name, method in source._methods.items() if method.declared.effect != "read"]
    else:
        named = [*rules._only, *rules._unattended, *rules.effects, *rules.approvals]
    return [tool for tool in named if rules.offers(tool) and rules.effect(tool, "once") != "read"]


def _powers(source: RemoteSource) -> _Powers:
    match source:
        case tools.Calculator() | tools.Clock() | tools.Text():
            return {}, {}
        case tools.Files(_rights=rights):
            overwrites = bool(rights & {"overwrite", "delete"})
            return {"reads": "read" in rights, "writes": "write" in rights}, {"overwrites": overwrites}
        case tools.Shell():
            programs = {PurePath(program).name.lower() for program in source._allowed}
            interpreters = any(map(_RUNS_OTHERS.fullmatch, programs))
            downloads = interpreters or not programs.isdisjoint(_DOWNLOADERS)
            return {"fetches": downloads, "reads": True, "runs": True}, {"interpreters": interpreters}
        case tools.Python():
            return {"reads": bool(source._inputs), "writes": True}, {}
        case tools.Http() | tools.OpenApi():
            return _of_api(source)
        case tools.Webhook():
            return {"sends": True}, {}
        case tools.Email():
            sends, pattern = source._outbox is None, any("*" in allowed for allowed in source._allowed)
            return (
                {"reads": source._root is not None, "writes": not sends, "sends": sends},
                {"recipient pattern": pattern, "plain mail": sends and source._security == "none"},
            )
        case tools.Sql():
            return {"reads": True}, {}
        case tools.WebSearch():
            return {"fetches": True}, {}
    return dict.fromkeys(UNKNOWN, True), {"opaque": True, "server": not isinstance(source, Toolkit)}


def _of_api(api: "tools.Http | tools.OpenApi") -> _Powers:
    """An API that needs a login is assumed to hold private data."""
    logs_in = api._gateway._auth is not None or "authorization" in api._gateway.headers
    changes = not api._verbs or any(api._gateway.effect(verb.upper()) != "read" for verb in api._verbs)
    remote_spec = isinstance(api, tools.OpenApi) and api._is_remote
    return {"fetches": True, "reads": logs_in, "sends": changes}, {"remote spec": remote_spec}
