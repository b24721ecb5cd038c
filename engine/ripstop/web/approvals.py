"""The routes that list and decide approvals."""

from typing import Any, Literal, Self

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator

from ripstop.errors import InvalidValue
from ripstop.web import deciding
from ripstop.web.access import Caller, CallersClient
from ripstop.web.bodies import JsonBody
from ripstop.web.responses import Json

router = APIRouter(prefix="/approvals")


class Decision(BaseModel):
    """Unknown fields are refused: with a misspelt `edit` ignored, the unedited call would be approved."""

    model_config = ConfigDict(extra="forbid")

    decision: Literal["approve", "reject", "answer"]
    edit: dict[str, Any] | None = None
    value: Any = None
    comment: str | None = None
    by: Any = None  # ignored: the token says who decides

    @field_validator("decision", mode="before")
    @classmethod
    def _in_any_case(cls, decision: Any) -> Any:
        return decision.strip().lower() if isinstance(decision, str) else decision

    @model_validator(mode="after")
    def _has_the_right_parts(self) -> Self:
        if self.edit and self.decision != "approve":
            raise ValueError('an edit goes only with "approve"')
        if self.value is not None and self.decision != "answer":
            raise ValueError('a value goes only with "answer"')
        if self.decision == "answer" and "value" not in self.model_fields_set:
            raise ValueError("an answer needs a value")
        return self


@router.get("")
def list_approvals(caller: Caller, client: CallersClient) -> Json:
    return Json([approval.as_json() for approval in client.approvals(roles=caller.roles)])


@router.post("/{id}")
def decide(id: str, caller: Caller, client: CallersClient, body: JsonBody) -> Json:
    deciding.approval_for(client, caller, id)
    given = _parse(body)
    made = deciding.decide(
        client, caller, id, given.decision, edit=given.edit, value=given.value, comment=given.comment
    )
    return Json(made.as_json())


def _parse(body: Any) -> Decision:
    if not isinstance(body, dict):
        raise InvalidValue('The body must be a JSON object, such as {"decision": "approve"}.')
    try:
        return Decision.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        raise InvalidValue(f"The body is refused: {problem:.300}.") from None
