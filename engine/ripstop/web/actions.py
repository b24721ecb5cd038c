"""Every decision and operation of the API and the console passes here, where its bearer's rights are checked.

The rule: a step that names a role is ended only by a bearer of that role, whether by deciding it, resolving it or
cancelling its run, and only such a bearer releases its key. All else is open to any bearer of the tenant, as far as the
token's scope goes.
"""

from typing import Any, Literal

from fastapi import Depends, HTTPException

from ripstop.base.typed.exact_json import typed
from ripstop.client import ApprovalInfo, Client, KeyInfo, Run, keys
from ripstop.errors import InvalidValue, NotFound
from ripstop.journal.api_tokens import Bearer, Scope
from ripstop.journal.lifecycle.approvals import Verdict
from ripstop.journal.reads import views
from ripstop.web.access import Caller

Operation = Literal[
    "decide", "start", "signal", "resume", "cancel", "resolve", "release", "read agents", "change agents"
]

AUTO_APPROVE_ROLE = "auto-approve"

_ALLOWED: dict[Scope, set[Operation]] = {"decide": {"decide"}, "start": {"start", "read agents"}}
_PURPOSES: dict[Scope, str] = {"decide": "decide approvals", "start": "start and read runs"}
_PHRASES: dict[Operation, str] = {
    "decide": "see or decide approvals",
    "release": "release a key",
    "read agents": "see agents or tools",
    "change agents": "change agents, their sessions or the catalogue",
}


def approval_for(client: Client, bearer: Bearer, id: str) -> ApprovalInfo:
    """An approval, open or not, that is the bearer's to decide. `client` is of the bearer's tenant."""
    permit(bearer, "decide")
    try:
        approval = client.approval(id)
    except (NotFound, InvalidValue):
        raise NotFound(f"There is no approval {id!r:.80}.") from None
    if reason := _lacks(bearer, approval.role):
        raise HTTPException(403, reason)
    return approval


def decide(
    client: Client,
    bearer: Bearer,
    id: str,
    verdict: Verdict,
    *,
    edit: dict[str, Any] | None = None,
    value: Any = None,
    comment: str | None = None,
) -> ApprovalInfo:
    """The approval, decided in the bearer's name. `edit` and `value` may come from `exact_json.loads`."""
    schema = approval_for(client, bearer, id).schema
    match verdict:
        case "approve":
            client.approve(id, by=bearer.name, edit=typed(edit, schema), comment=comment)
        case "reject":
            client.reject(id, by=bearer.name, comment=comment)
        case "answer":
            client.answer(id, typed(value, schema), by=bearer.name, comment=comment)
    return client.approval(id)


def refusal(bearer: Bearer, operation: Operation, run: Run[Any] | None = None, step: str | None = None) -> str | None:
    """Why the bearer may not do this, or None if they may. To cancel give `run`; to resolve, the step's key too."""
    if bearer.scope != "all" and operation not in _ALLOWED[bearer.scope]:
        refused = _PHRASES.get(operation, f"{operation} a run")
        return f"{bearer.name} may only {_PURPOSES[bearer.scope]}, and may not {refused}."
    if operation not in ("cancel", "resolve"):
        return None
    assert run is not None
    roles = views.roles_awaited(run._journal, run.id) if step is None else [views.role_of(run._journal, run.id, step)]
    return next((reason for role in roles if (reason := _lacks(bearer, role))), None)


def permit(bearer: Bearer, operation: Operation, run: Run[Any] | None = None, step: str | None = None) -> None:
    """Answer 403 if there is a refusal."""
    if reason := refusal(bearer, operation, run, step):
        raise HTTPException(403, reason)


def needs(operation: Operation) -> Any:
    """`permit` as a dependency, so that 403 comes before the request is looked at."""

    def check(caller: Caller) -> None:
        permit(caller, operation)

    return Depends(check)


def permit_auto_approval(bearer: Bearer) -> None:
    if _lacks(bearer, AUTO_APPROVE_ROLE):
        raise HTTPException(403, f"autoApprove needs the role {AUTO_APPROVE_ROLE}, which {bearer.name} lacks.")


def resolve(bearer: Bearer, run: Run[Any], step: str, **outcome: Any) -> None:
    """`Run.resolve` in the bearer's name. `step` may be a name, so the role is that of the key it stands for."""
    key = run._key_in_doubt(step)
    permit(bearer, "resolve", run, key)
    run.resolve(key, by=bearer.name, **outcome)


def release_key(client: Client, bearer: Bearer, key: str, comment: str | None, id: str | None) -> KeyInfo:
    """The role is checked under the key's lock, so it is that of the very call that is freed."""

    def permit_role(role: str | None) -> None:
        if reason := _lacks(bearer, role):
            raise HTTPException(403, reason)

    permit(bearer, "release")
    return keys.release(client._connection, key, bearer.name, comment, id, permit_role)


def _lacks(bearer: Bearer, role: str | None) -> str | None:
    if role is None or bearer.roles is None or role in bearer.roles:
        return None
    return f"This needs the role {role}, which {bearer.name} lacks."
