"""The base of every table, and the kinds of column."""

from typing import Any

from sqlalchemy import BigInteger, Double, Index, Integer, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel


class Table(SQLModel, registry=registry()):
    """Has metadata of its own, so that a user's SQLModel tables and ours never meet."""


def string(**options: Any) -> Any:
    return Field(sa_type=Text, **options)


def path(**options: Any) -> Any:
    """Sorts by its bytes in any locale, so that those with one prefix are a range of an index."""
    return Field(sa_type=Text().with_variant(Text(collation="C"), "postgresql"), **options)


def payload() -> Any:
    """JSON from users, models or tools. It is encrypted if there are keys, so SQL may copy it but never look in it."""
    return string(sa_column_kwargs={"info": {"payload": True}})


def moment() -> Any:
    return Field(sa_type=Double)


def counter() -> Any:
    return Field(sa_column_kwargs={"server_default": text("0")})


def flag() -> Any:
    return Field(sa_column_kwargs={"server_default": text("false")})


def serial() -> Any:
    return Field(primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"))


def index(name: str, *columns: str, where: str | None = None, unique: bool = False) -> Index:
    condition = None if where is None else text(where)
    return Index(f"ripstop_{name}", *columns, unique=unique, postgresql_where=condition, sqlite_where=condition)
