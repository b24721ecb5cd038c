"""The app: a user's definitions, and the settings under which they run."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from ripstop.agents.agent import Agent
from ripstop.agents.options import AgentOptions
from ripstop.autonomy.decision import Decision
from ripstop.autonomy.gates import ToolGate
from ripstop.autonomy.ladders import DecisionOptions, Ladder
from ripstop.base import app_names
from ripstop.base.app_names import DEFAULT_APP, check_app_name
from ripstop.base.durations import Duration
from ripstop.factory import WORKFLOW
from ripstop.factory.servers import servers_in
from ripstop.kernel.budgets.budget import Budget
from ripstop.kernel.current import STEP_WORK_DETECTORS
from ripstop.kernel.schedules import Schedule, ScheduleOptions
from ripstop.kernel.steps import Step, StepOptions
from ripstop.kernel.workflows import Registry, Workflow, check_inputs
from ripstop.runtime import worker_presence
from ripstop.settings import Settings
from ripstop.tools.source import ToolSource

if TYPE_CHECKING:
    from ripstop.client import Client

P = ParamSpec("P")
R = TypeVar("R")

STEP_WORK_DETECTORS.append(worker_presence.suspicion)  # here, since a child process has steps but no worker


class App:
    """Holds steps, workflows and agents. Keywords are settings; those left out come from the environment.

    `name` keeps all that it stores apart from the other apps of its journal and its broker.
    """

    def __init__(
        self,
        database_url: str | None = None,
        broker_url: str | None = None,
        *,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        self.registry = Registry()
        self.decisions: dict[str, Decision] = {}
        self._given = {"database_url": database_url, "broker_url": broker_url, **settings}
        self._source = str(Path(sys._getframe(1).f_code.co_filename).absolute()).encode(errors="replace").decode()
        if name is not None:
            self._given["app_name"] = name = check_app_name(name, "The App's name")
            app_names.declare(self, name)

    @cached_property
    def settings(self) -> Settings:
        settings = Settings.load(**self._given)
        return replace(settings, app_name=settings.app_name or DEFAULT_APP, app_source=self._source)

    @overload
    def step(self, function: Callable[P, R], /) -> Step[P, R]: ...
    @overload
    def step(
        self, /, *, name: str | None = None, **options: Unpack[StepOptions]
    ) -> Callable[[Callable[P, R]], Step[P, R]]: ...
    def step(self, function: Any = None, /, *, name: str | None = None, **options: Unpack[StepOptions]) -> Any:
        """Declare a step: a function whose result is recorded, so that it is not run again."""

        def declare(function: Callable[P, R]) -> Step[P, R]:
            self.registry.add_step(step := Step(function, name, **options))
            return step

        return declare if function is None else declare(function)

    @overload
    def workflow(self, function: Callable[..., Awaitable[R]], /) -> Workflow[R]: ...
    @overload
    def workflow(
        self,
        /,
        *,
        name: str | None = None,
        version: int = 1,
        deadline: Duration | None = None,
        budget: Budget | None = None,
        concurrency: int | None = None,
        concurrency_key: str | None = None,
    ) -> Callable[[Callable[..., Awaitable[R]]], Workflow[R]]: ...
    def workflow(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        version: int = 1,
        deadline: Duration | None = None,
        budget: Budget | None = None,
        concurrency: int | None = None,
        concurrency_key: str | None = None,
    ) -> Any:
        """Declare a workflow. A new run takes the newest `version` of its name, and keeps it.

        At most `concurrency` of its runs are under way at once, for each value of `concurrency_key`.
        """

        def declare(function: Callable[..., Awaitable[R]]) -> Workflow[R]:
            workflow = Workflow(function, name, version, deadline, budget, concurrency, concurrency_key)
            self.registry.add_workflow(workflow)
            return workflow

        return declare if function is None else declare(function)

    def agent(self, name: str, **options: Unpack[AgentOptions]) -> Agent:
        """Declare an agent: a model that calls `tools` in a loop until it has an answer."""
        agent = Agent(name, **options)
        agent.register(self.registry)
        ToolGate(agent).register(self.registry)
        if WORKFLOW in self.registry.built_in or any(each.is_server for each in agent._code.toolbox.sources.values()):
            self._serve_stored_agents()
        return agent

    def decision(
        self, name: str, *, agent: Agent, choices: Sequence[str], ladder: Ladder, **options: Unpack[DecisionOptions]
    ) -> Decision:
        """Declare a decision that `agent` proposes, and that people are asked less as it climbs `ladder`."""
        if isinstance(agent, Agent):
            agent.refuse_limit(f"propose for {name}")
        decision = Decision(name, agent, choices, ladder, **options)
        decision.register(self.registry)
        self.decisions[name] = decision
        return decision

    def load(
        self, path: str | Path, *, prompts: str | Path | None = None, name: str | None = None
    ) -> Mapping[str, Workflow[Any]]:
        """Declare the workflows and schedules of a Loom script, after the steps that it runs. Returns the workflows.

        `prompts` is the folder of its prompt files. `name`, by default the file's, tells two scripts apart.
        """
        from ripstop.loom.running.loader import LoadedScript

        return LoadedScript(self.registry, path, prompts, name).workflows

    def use(self, *sources: ToolSource) -> None:
        """Declare servers or built-in tools that workflows call with `source.call`. An agent declares its own."""
        for source in sources:
            source.register(self.registry)
        self._serve_stored_agents()

    def _serve_stored_agents(self) -> None:
        """An app with MCP or REST servers also runs the stored agents that use them."""
        if servers_in(self.registry):
            from ripstop.factory.running import register

            register(self.registry)

    def schedule(
        self,
        name: str,
        workflow: Workflow[Any] | str,
        inputs: Mapping[str, Any] | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> None:
        """Declare that a workflow starts by a `cron` line or `every` so often. Workers store it as they start."""
        self.registry.add_schedule(
            Schedule.checked(name, workflow, check_inputs(inputs), options, Settings.max_payload)
        )

    def client(self, *, tenant: str | None = None) -> "Client":
        """A client of this app's journal. It can list the app's servers for the catalogue, with no worker."""
        from ripstop.client import Client

        client = Client.from_settings(self.settings, tenant=tenant)
        client._connection.servers = servers_in(self.registry)
        return client

    @contextmanager
    def worker(self, *, concurrency: int = 32, queues: Sequence[str] | None = None) -> Iterator[None]:
        """Run a worker in this process. It serves `queues`, or the default and all that the steps name."""
        from ripstop_workers import background_worker

        with background_worker(self.registry, self.settings, concurrency, queues or self.registry.queues()):
            yield

    def attach(self, celery_app: Any, *, queues: Sequence[str] | None = None) -> None:
        """Have the workers of your own Celery app serve this app too: `queues`, or all that the steps name."""
        from ripstop_workers import attach

        attach(celery_app, self.registry, lambda: self.settings, queues)

    @overload
    def run(
        self,
        workflow: Workflow[R],
        inputs: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        priority: str | None = None,
    ) -> R: ...
    @overload
    def run(
        self,
        workflow: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        priority: str | None = None,
    ) -> Any: ...
    def run(
        self,
        workflow: Any,
        inputs: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        priority: str | None = None,
    ) -> Any:
        """Start a run, or resume the one with that `id`, work in this process, and return the result."""
        definition = self.registry.workflow(workflow) if isinstance(workflow, str) else workflow
        definition.signature.check(inputs or {})
        with self.worker():
            return self.client().start(definition, inputs, id=id, priority=priority).result()
