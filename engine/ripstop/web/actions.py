"""Every decision and operation of the API and the console passes here, where its bearer's rights are checked.

There are two rules. A step that names a role is ended only by a bearer of that role, whether by deciding it, resolving
it or stopping its run, and only such a bearer releases its key or retries its run despite effects. And whoever caused a
step does none of these, but for stopping. All else is open to any bearer of the tenant, as far as the scope goes.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal

from fastapi import Depends, HTTPException

from ripstop.base.typed.exact_json import typed
from ripstop.client import ApprovalInfo, Client, KeyInfo, Run, keys
from ripstop.errors import InvalidValue, NotFound, WouldRepeat
from ripstop.journal.api_tokens import Bearer, Scope
from ripstop.journal.lifecycle.approvals import Verdict
from ripstop.journal.reads import causes, stakes, views
from ripstop.journal.reads.causes import Cause
from ripstop.web.access import Caller

Operation = Literal[
    "decide",
    "start",
    "signal",
    "resume",
    "cancel",
    "terminate",
    "retry",
    "bulk",
    "resolve",
    "release",
    "read agents",
    "change agents",
    "read overview",
    "read metrics",
]

AUTO_APPROVE_ROLE, SELF_APPROVE_ROLE = "auto-approve", "self-approve"

_IN_RUN = re.compile(r" \(in run (.+)\)$")  # after the key of another run's effect
_ASK_ANOTHER = f"Someone else must, or a caller with the role {SELF_APPROVE_ROLE}."
_PARTS: dict[Cause, str] = {
    "starter": "started this run",
    "user": "is the user that this is for",
    "signaller": "sent a signal that may have led to this step",
}
_ALLOWED: dict[Scope, set[Operation]] = {"decide": {"decide"}, "start": {"start", "read agents", "read metrics"}}
_PURPOSES: dict[Scope, str] = {"decide": "decide approvals", "start": "start and read runs"}
_PHRASES: dict[Operation, str] = {
    "decide": "see or decide approvals",
    "bulk": "act on many runs",
    "release": "release a key",
    "read agents": "see agents or tools",
    "read metrics": "read the metrics, which count every run",
    "read overview": "see the overview, which counts every run",
    "change agents": "change agents, their sessions or the catalogue",
}


def approval_for(client: Client, bearer: Bearer, id: str) -> ApprovalInfo:
    """An approval, open or not, that asks for one of the bearer's roles. `client` is the bearer's."""
    permit(bearer, "decide")
    try:
        approval = client.approval(id)
    except (NotFound, InvalidValue):
        raise NotFound(f"There is no approval {id!r:.80}.") from None
    if reason := _lacks(bearer, approval.role, approval.escalated_to):
        raise HTTPException(403, reason)
    return approval


def cannot_decide(bearer: Bearer, approval: ApprovalInfo, cause: Cause | None) -> str | None:
    """Why not, or None. `cause` is the bearer's part in the request."""
    return (
        refusal(bearer, "decide")
        or _lacks(bearer, approval.role, approval.escalated_to)
        or _has_caused(bearer, cause, "decide it")
    )


def has_role(bearer: Bearer, approval: ApprovalInfo) -> bool:
    return not _lacks(bearer, approval.role, approval.escalated_to)


def may_self_approve(bearer: Bearer) -> bool:
    return not _lacks(bearer, SELF_APPROVE_ROLE)


def decidable(client: Client, bearer: Bearer, id: str) -> ApprovalInfo:
    """Like `approval_for`, and it answers 403 to whoever caused the request."""
    approval = approval_for(client, bearer, id)
    cause = causes.read_one(client._connection.journal, bearer.name, approval.run, approval.step)
    if reason := cannot_decide(bearer, approval, cause):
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
    revision: str | None = None,
    anonymous: bool = False,
) -> ApprovalInfo:
    """The approval, decided in the bearer's name. `edit` and `value` may come from `exact_json.loads`."""
    schema = decidable(client, bearer, id).schema
    match verdict:
        case "approve":
            edit = typed(edit, schema)
            client.approve(id, by=bearer.name, edit=edit, comment=comment, revision=revision, anonymous=anonymous)
        case "reject":
            client.reject(id, by=bearer.name, comment=comment, revision=revision)
        case "answer":
            client.answer(id, typed(value, schema), by=bearer.name, comment=comment)
    return client.approval(id)


def refusal(bearer: Bearer, operation: Operation, run: Run[Any] | None = None, step: str | None = None) -> str | None:
    """Why the bearer may not do this, or None if they may. To stop a run give it; to resolve, the step's key too."""
    if reason := _is_outside_scope(bearer, operation):
        return reason
    if operation in ("cancel", "terminate"):  # one's own run too, since that pays nothing
        assert run is not None
        awaited = views.roles_awaited(run._journal, run.id)
        return next((reason for each in awaited if (reason := _lacks(bearer, each.role, each.escalated_to))), None)
    if operation == "resolve":
        assert run is not None and step is not None
        cause = causes.read_one(run._journal, bearer.name, run.id, step)
        return _lacks(bearer, views.role_of(run._journal, run.id, step)) or _has_caused(bearer, cause, "resolve it")
    return None


def permit(bearer: Bearer, operation: Operation, run: Run[Any] | None = None, step: str | None = None) -> None:
    """Answer 403 if there is a refusal."""
    if reason := refusal(bearer, operation, run, step):
        raise HTTPException(403, reason)


def needs(operation: Operation) -> Any:
    """The check of the scope as a dependency, so that 403 comes before the request is looked at."""

    def check(caller: Caller) -> None:
        if reason := _is_outside_scope(caller, operation):
            raise HTTPException(403, reason)

    return Depends(check)


def permit_auto_approval(bearer: Bearer) -> None:
    if _lacks(bearer, AUTO_APPROVE_ROLE):
        raise HTTPException(403, f"autoApprove needs the role {AUTO_APPROVE_ROLE}, which {bearer.name} lacks.")


def resolve(bearer: Bearer, run: Run[Any], step: str, **outcome: Any) -> None:
    """`Run.resolve` in the bearer's name. `step` may be a name, so the role is that of the key it stands for."""
    key = run._key_in_doubt(step)
    permit(bearer, "resolve", run, key)
    run.resolve(key, by=bearer.name, **outcome)


def terminate(bearer: Bearer, run: Run[Any], reason: str | None = None) -> None:
    permit(bearer, "terminate", run)
    run.terminate(by=bearer.name, reason=reason)


def retry(bearer: Bearer, run: Run[Any], repeat_effects: bool | Sequence[str] = False, step: str | None = None) -> None:
    """`Run.retry` in the bearer's name. Leave to repeat is asked for only where there is something to repeat."""
    permit(bearer, "retry")
    try:
        run.retry(step, by=bearer.name)
    except WouldRepeat as refused:
        if not repeat_effects:
            raise
        if reason := cannot_repeat(bearer, run, refused.effects):
            raise HTTPException(403, reason) from None
        run._retry(step, refused.effects if repeat_effects is True else repeat_effects, bearer.name)


def cannot_repeat(bearer: Bearer, run: Run[Any], effects: Sequence[str]) -> str | None:
    """Why the bearer may not retry the run despite these `effects` of its plan, or None if they may.

    A compensation may have undone any earlier step, so every role in the run counts, and not only the effects' own.
    """
    if (reason := refusal(bearer, "retry")) or not effects:
        return reason
    runs = {run.id, *(found[1] for effect in effects if (found := _IN_RUN.search(effect)))}
    lacking = (_lacks(bearer, role) for role in stakes.roles(run._journal, sorted(runs)))
    cause = stakes.cause(run._journal, bearer.name, run.id)
    return next(filter(None, lacking), None) or _has_caused(bearer, cause, "let its effects happen again")


def release_key(client: Client, bearer: Bearer, key: str, comment: str | None, id: str | None) -> KeyInfo:
    """It lets the effect happen again, as "retry" does. The rights are checked under the key's lock."""

    def permit_call(role: str | None, cause: Cause | None) -> None:
        if reason := _lacks(bearer, role) or _has_caused(bearer, cause, "release its key"):
            raise HTTPException(403, reason)

    permit(bearer, "release")
    return keys.release(client._connection, key, bearer.name, comment, id, permit_call)


def _is_outside_scope(bearer: Bearer, operation: Operation) -> str | None:
    if bearer.scope == "all" or operation in _ALLOWED[bearer.scope]:
        return None
    refused = _PHRASES.get(operation, f"{operation} a run")
    return f"{bearer.name} may only {_PURPOSES[bearer.scope]}, and may not {refused}."


def _lacks(bearer: Bearer, role: str | None, escalated_to: str | None = None) -> str | None:
    if role is None or bearer.roles is None or role in bearer.roles or escalated_to in bearer.roles:
        return None
    either = role if escalated_to in (None, role) else f"{role} or {escalated_to}"
    return f"This needs the role {either}, which {bearer.name} lacks."


def _has_caused(bearer: Bearer, cause: Cause | None, act: str) -> str | None:
    if cause is None or may_self_approve(bearer):
        return None
    return f"{bearer.name} {_PARTS[cause]}, and so may not {act}. {_ASK_ANOTHER}"
