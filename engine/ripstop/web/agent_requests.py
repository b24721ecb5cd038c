"""What callers send to the routes of stored agents. Each name may be written in camelCase or in snake_case."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, model_validator
from pydantic.alias_generators import to_snake

from ripstop.web.bodies import Body, GivenDuration, GivenId, GivenPriority, InAnyCase
from ripstop.web.responses import Page

LONGEST_WAIT = 60


class _EitherSpelling(BaseModel):
    """A field with the alias `ownerId` is also `owner_id`, and its own name, which is the one in replies."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: dict[str, Any]) -> dict[str, Any]:
        aliases = {
            spelling: field.alias
            for name, field in cls.model_fields.items()
            if field.alias
            for spelling in (name, to_snake(field.alias))
        }
        respelt: dict[str, Any] = {}
        for spelling, value in given.items():
            if respelt.setdefault(name := aliases.get(spelling, spelling), value) is not value:
                raise ValueError(f"{name} is given twice, in two spellings")
        return respelt


class Whose(_EitherSpelling):
    owner: GivenId = Field(None, alias="ownerId", description="With it, no other owner's agent is found.")
    tenant: GivenId = Field(None, alias="tenantId", description="Ignored if the token has a tenant.")


class AgentFilters(Whose, Page):
    status: Annotated[Literal["active", "deleted", "all"], InAnyCase] = "active"


class NewAgent(Whose, Body):
    name: str
    description: str = Field(description="What the agent is for, in a sentence or two.")
    kind: Annotated[Literal["static", "dynamic"], InAnyCase] = "static"
    selection: Annotated[Literal["keyword", "cosine", "hybrid", "model"] | None, InAnyCase] = None
    model: str | None = None
    max_tools: StrictInt | None = Field(None, alias="maxTools")
    knowledge: list[str] = Field([], description="Names of knowledge that the workers have.")


class Session(Whose, Body):
    user: GivenId = Field(None, alias="userId")
    session: GivenId = Field(None, alias="sessionId")


class AgentQuery(Session):
    query: str
    max_turns: StrictInt | None = Field(None, alias="maxIterations")
    auto_approve: StrictBool | None = Field(None, alias="autoApprove", description="Needs the role auto-approve.")
    run_id: GivenId = Field(None, alias="runId", description="The same id again gives the same run.")
    priority: GivenPriority = None
    wait: GivenDuration = Field(None, description=f"How long to wait for the answer, up to {LONGEST_WAIT} seconds.")
