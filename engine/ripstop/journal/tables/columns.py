"""The base of every table, and the kinds of column."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from sqlalchemy import BigInteger, Double, Index, Integer, Text, TextClause, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

T = TypeVar("T")


class Table(SQLModel, registry=registry()):
    """Has metadata of its own, so that a user's SQLModel tables and ours never meet."""


def maker(kind: type, columns: Iterable[str]) -> Callable[..., Any]:
    """What makes rows of this kind. A table's rows are plain objects with its attributes: SQLModel's are slow.

    If a NamedTuple's first field is a table's row, that row gets the columns that the other fields do not name.
    """
    if (fields := [*getattr(kind, "__annotations__", {}).items()]) and fields[0][1] in Table.__subclasses__():
        extras = [name for name, _ in fields[1:]]
        make = maker(fields[0][1], set(columns) - set(extras))
        return lambda **values: kind(make(**values), *(values[name] for name in extras))
    if not issubclass(kind, Table):
        return kind
    if unknown := set(columns) - kind.model_fields.keys():
        raise TypeError(f"{kind.__name__} has no column {min(unknown)}. Read this result as a NamedTuple.")
    return SimpleNamespace


def row_of(table: type[T], columns: Mapping[str, Any]) -> T:
    """A row as a query would give it."""
    return cast(T, SimpleNamespace(**columns))


def sql_types(table: type[Table]) -> dict[str, str]:
    """PostgreSQL's type for each column."""
    names = {bool: "boolean", int: "integer", float: "float8", str: "text"}
    return {
        column.name: names[column.type.python_type]
        for column in Table.metadata.tables[str(table.__tablename__)].columns
    }


class Stored(Enum):
    """What encryption does to a column."""

    PLAIN = "plain"
    PAYLOAD = "payload"
    LOOKUP = "lookup"


def string(**options: Any) -> Any:
    """Never encrypted, so never for a user's data or a hash of it. docs/encryption.md lists what these reveal."""
    return Field(sa_type=Text, **options)


def path(**options: Any) -> Any:
    """Sorts by its bytes in any locale, so that those with one prefix are a range of an index."""
    return Field(sa_type=Text().with_variant(Text(collation="C"), "postgresql"), **options)


def payload() -> Any:
    """JSON from users, models or tools, or its digest. It may be encrypted, so SQL may copy it but never look in it."""
    return string(sa_column_kwargs={"info": {"stored": Stored.PAYLOAD}})


def lookup(**options: Any) -> Any:
    """A user's text that rows are found by. It may be encrypted, so SQL may test it only for equality."""
    return string(sa_column_kwargs={"info": {"stored": Stored.LOOKUP}}, **options)


def moment() -> Any:
    return Field(sa_type=Double)


def counter(**options: Any) -> Any:
    return Field(sa_column_kwargs={"server_default": text("0")}, **options)


def flag() -> Any:
    return Field(sa_column_kwargs={"server_default": text("false")})


def serial() -> Any:
    return Field(primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"))


def index(name: str, *columns: str | TextClause, where: str | None = None, unique: bool = False) -> Index:
    condition = None if where is None else text(where)
    return Index(f"ripstop_{name}", *columns, unique=unique, postgresql_where=condition, sqlite_where=condition)
