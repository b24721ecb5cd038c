"""One spending cap over many rehearsals: each run is the child of one that holds what is left as its budget."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ripstop.app import App
from ripstop.client import Run
from ripstop.errors import ChildFailed, InvalidValue
from ripstop.kernel.budgets.accounts import Account
from ripstop.kernel.budgets.budget import Budget, Spend, amount
from ripstop.kernel.context import Context
from ripstop.kernel.workflows import Workflow
from ripstop.testing import Unscripted
from ripstop.testing.evaluation.rehearsal import Rehearsal

DEFAULT_TOKENS = 500_000


@dataclass(frozen=True)
class Played:
    """A run that has gone as far as it can. `obstacle` says why it has not ended, if it has not."""

    rehearsal: Rehearsal
    run: Run[Any]
    obstacle: str | None
    met_cap: bool


class Cap:
    def __init__(self, budget: Budget) -> None:
        self.budget, self.spent = budget, Spend()

    def __str__(self) -> str:
        return " and ".join(amount(unit, limit) for unit, limit in self.budget.limits.items())

    @contextmanager
    def play(self, app: App, workflow: Workflow[Any], inputs: dict[str, Any], **options: Any) -> Iterator[Played]:
        """Rehearse a run within what is left. `options` are the rehearsal's."""
        limits = self.budget.limits
        left = Budget.from_plain({unit: max(limits[unit] - getattr(self.spent, unit), 0) for unit in limits})
        accounts: list[Account] = []  # one for each replay; the last is up to date

        async def capped(ctx: Context) -> None:
            with ctx.budget(left, name="of the evaluation") as account, suppress(ChildFailed):
                accounts.append(account)
                await ctx.child(workflow.name, inputs)

        staged = App()
        staged.settings = app.settings
        staged.registry.include(app.registry)
        staged.registry.add_workflow(workflow)
        staged.registry.add_workflow(parent := Workflow(capped, "ripstop:evaluation"))
        with Rehearsal(staged, **options) as rehearsal:
            run, obstacle = rehearsal.client.start(parent), None
            try:
                run.wait()
            except (Unscripted, InvalidValue) as error:
                obstacle = str(error).partition(" Pass ")[0]  # the advice is for tests
            finally:
                self.spent += accounts[-1].spent if accounts else Spend()
            children = rehearsal.client.runs(parent=run.id)
            met_cap = bool(accounts) and accounts[-1].turned_away
            yield Played(rehearsal, rehearsal.client.get(children[0].id) if children else run, obstacle, met_cap)
