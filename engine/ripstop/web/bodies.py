"""What callers send: JSON read with every digit kept, and the models of each body."""

from typing import Annotated, Any, Literal, Self

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, StrictInt, ValidationError, model_validator
from starlette.requests import ClientDisconnect

from ripstop.base.typed import exact_json
from ripstop.errors import InvalidValue
from ripstop.journal.lifecycle.approvals import Verdict
from ripstop.journal.lifecycle.resolutions import Resolution
from ripstop.web.access import Caller
from ripstop.web.responses import first_problem

InAnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
GivenPriority = Annotated[Literal["high", "normal", "low"] | None, InAnyCase]
# Many systems number their users and tenants.
GivenId = Annotated[str | None, BeforeValidator(lambda given: str(given) if type(given) is int else given)]
GivenDuration = Annotated[str | float | None, BeforeValidator(exact_json.untyped)]


async def _read(request: Request, _: Caller) -> Any:
    """None for an empty body. It depends on `Caller`, so that no body is read before authentication."""
    try:
        body = await request.body()
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off.") from None
    return exact_json.loads(body, "The body") if body.strip() else None


JsonBody = Annotated[Any, Depends(_read)]


class Body(BaseModel, extra="forbid"):
    """Unknown fields are refused: with a misspelt `edit` ignored, the unedited call would be approved."""

    @classmethod
    def parse(cls, body: Any) -> Self:
        if not isinstance(body, dict | None):
            fields = ", ".join(field.alias or name for name, field in cls.model_fields.items())
            raise InvalidValue(f"The body must be a JSON object. Its fields are {fields}.")
        try:
            return cls.model_validate(body or {})
        except ValidationError as error:
            raise InvalidValue(f"The body is refused: {first_problem(error.errors())}.") from None

    @classmethod
    def documented(cls) -> dict[str, Any]:
        """For a route's `openapi_extra`. FastAPI's own reading would turn an amount into a float."""
        schema = cls.model_json_schema()
        return {"requestBody": {"required": "required" in schema, "content": {"application/json": {"schema": schema}}}}


class Decide(Body, title="Decision"):
    decision: Annotated[Verdict, InAnyCase]
    edit: dict[str, Any] | None = Field(None, description="With approve: new values for editable arguments.")
    value: Any = Field(None, description="With answer: the answer.")
    comment: str | None = None
    revision: str | None = Field(None, description="That of the approval as it was shown. After an edit, 409.")
    by: Any = Field(None, description="Ignored: the token says who decides.")

    @model_validator(mode="after")
    def _has_the_right_parts(self) -> Self:
        if self.edit and self.decision != "approve":
            raise ValueError('an edit goes only with "approve"')
        if self.value is not None and self.decision != "answer":
            raise ValueError('a value goes only with "answer"')
        if self.decision == "answer" and "value" not in self.model_fields_set:
            raise ValueError("an answer needs a value")
        return self


class Start(Body):
    workflow: str
    inputs: dict[str, Any] | None = None
    id: str | None = Field(None, description="The same id again gives the same run.")
    tenant: str | None = Field(None, description="By default, the token's.")
    user: GivenId = Field(None, description="Who the run is for. Like the caller, they cannot decide in it.")
    queue: str | None = None
    priority: GivenPriority = None
    delay: GivenDuration = None
    deadline: GivenDuration = None
    labels: dict[str, str] | None = None


class Cancel(Body):
    reason: str | None = None


class Retry(Body):
    step: str | None = Field(None, description="An earlier step to go on from: its key, or its name.")
    repeat_effects: StrictBool = Field(False, description="Go on although effects followed the failure.")


class Release(Body):
    comment: str | None = None


class Resolve(Body):
    step: str = Field(description="The step's key, or its name.")
    resolution: Annotated[Resolution, InAnyCase]
    result: Any = Field(None, description="With happened: the step's result.")
    attempt: StrictInt | None = Field(None, description="Refuse unless this attempt is the one in doubt.")
    comment: str | None = None

    @model_validator(mode="after")
    def _has_the_right_parts(self) -> Self:
        if self.result is not None and self.resolution != "happened":
            raise ValueError('a result goes only with "happened"')
        return self
