"""Turns the arguments of `ripstop run` into a run. What is wrong with them is refused before anything is stored."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from ripstop.agents.agent import Agent
from ripstop.app import App
from ripstop.cli import values
from ripstop.client import Client, Run, RunInfo
from ripstop.client.starting import StartOptions
from ripstop.errors import NotFound, UsageError
from ripstop.kernel import codec
from ripstop.kernel.records import SCRIPT_KEY, Kind
from ripstop.kernel.shapes import Packed
from ripstop.kernel.states import ENDED
from ripstop.kernel.workflows import OVERRIDES, Registry, Workflow

if TYPE_CHECKING:
    from ripstop.loom.running.loader import ScriptWorkflow


class Changes(NamedTuple):
    """The options that change a Loom script for one run."""

    model: str | None = None
    max_tokens: int | None = None
    prompts: str | None = None


def start_or_find(
    app: App,
    name: str | None,
    texts: Mapping[str, str],
    options: StartOptions,
    changes: Changes,
    tenant: str | None = None,
) -> tuple[Run[Any], set[str]]:
    """The run, and the keys of the notes that it had written before this command."""
    client = app.client(tenant=tenant)
    if (run := _existing(client, options.get("id"))) is not None:
        info, steps = run.info(), run.steps()
        workflow = _check_same(app.registry, info, client._connection.run(run.id).inputs, name, texts, changes)
        if info.status not in ENDED:
            _check_ready(workflow)
            if _is_script(workflow):
                pinned = next((step.result for step in steps if step.key == SCRIPT_KEY), None)
                workflow.check_models(pinned or info.inputs.get(OVERRIDES, {}))
        return run, {step.key for step in steps if step.kind == Kind.NOTE}
    workflow = choose(app.registry, name)
    inputs = values.read_inputs(texts, workflow.signature)
    if overrides := _overrides(workflow, changes):
        inputs[OVERRIDES] = overrides
    if _is_script(workflow):
        workflow.check_start(inputs)
    _check_ready(workflow)
    return client.start(workflow, inputs, **options), set()


def _is_script(workflow: Workflow[Any]) -> "TypeGuard[ScriptWorkflow]":
    return hasattr(workflow, "overrides")  # importing the class would load the parser for every run


def _overrides(workflow: Workflow[Any], changes: Changes) -> Mapping[str, Any]:
    if _is_script(workflow):
        return workflow.overrides(*changes)
    if any(changes):
        raise UsageError(f"--model, --max-tokens and --prompts are for Loom scripts, and {workflow.name} is Python.")
    return {}


def choose(registry: Registry, name: str | None) -> Workflow[Any]:
    """The one named; else the only one, the one called main, or the only one that is not an agent."""
    if name is not None:
        try:
            return registry.workflow(name.strip())
        except NotFound as error:
            raise UsageError(str(error)) from None
    every = [registry.workflow(each) for each in registry.workflows]
    mains = [each for each in every if each.name.lower() == "main"]
    for candidates in (every, mains, [each for each in every if not isinstance(each, Agent)]):
        if len(candidates) == 1:
            return candidates[0]
    if not every:
        raise UsageError("The App has no workflow or agent. Declare one with @app.workflow or app.agent().")
    raise UsageError(f"Say which to run with --workflow: {', '.join(sorted(registry.workflows))}.")


def _existing(client: Client, id: str | None) -> Run[Any] | None:
    with suppress(NotFound):
        return None if id is None else client.get(id)
    return None


def _check_same(
    registry: Registry, run: RunInfo, inputs: str, name: str | None, texts: Mapping[str, str], changes: Changes
) -> Workflow[Any]:
    if name is not None and name.strip() != run.workflow:
        raise UsageError(f"Run {run.id} exists, as a run of {run.workflow}. Choose another --id.")
    if (workflow := registry.find(run.workflow, run.version)) is None:
        wanted = f"version {run.version} of {run.workflow}" if run.version else run.workflow
        if (other := registry.find(run.workflow)) and _is_script(other):
            wanted = f"the {run.workflow} of a file with another name"
        raise UsageError(f"Run {run.id} needs {wanted}, which is not in this code. Give its source, or another --id.")
    stored = dict(run.inputs)
    kept = stored.pop(OVERRIDES, {})
    for option, value in _overrides(workflow, changes._replace(prompts=None)).items():
        if option != "bundle" and kept.get(option) != value:
            flag = f"--{option.replace('_', '-')}"
            raise UsageError(f"Run {run.id} began without {flag} {value}. Leave {flag} out, or choose another --id.")
    if texts:
        given: Mapping[str, Any] = texts  # the parameters of a script may have been edited since
        if not _is_script(workflow):
            stored |= workflow.signature.read_typed(Packed.of(inputs))
            given, stored = map(workflow.signature.meaning, (values.read_inputs(texts, workflow.signature), stored))
        if codec.digest(given) != codec.digest(stored):
            raise UsageError(f"Run {run.id} exists with other inputs. Leave --input out, or choose another --id.")
    return workflow


def _check_ready(workflow: Workflow[Any]) -> None:
    if check_ready := getattr(workflow, "check_ready", None):
        check_ready()
