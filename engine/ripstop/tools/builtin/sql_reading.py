"""Lets through one SQL statement that only reads. The database's own read-only mode is the second line."""

from ripstop.base.extras import require
from ripstop.errors import InvalidValue

_LONGEST = 20_000
_ONLY_READING = "Only one SELECT statement is allowed"


def reading_statement(sql: str, dialect: str, *, has_params: bool) -> str:
    """`sql` without its closing semicolon, and for PostgreSQL with each `?` numbered."""
    sqlglot = require("sqlglot", "sql")
    exp = sqlglot.exp
    if len(sql) > _LONGEST or "\0" in sql:
        raise InvalidValue(f"A statement has at most {_LONGEST:,} characters, and none of them is NUL.")
    try:
        tokens = sqlglot.tokenize(sql, read=dialect)
        while tokens and tokens[-1].token_type.name == "SEMICOLON":
            tokens.pop()
        kinds = [token.token_type.name for token in tokens]
        if not kinds or kinds[0] not in ("SELECT", "WITH", "VALUES", "L_PAREN") or "SEMICOLON" in kinds:
            raise InvalidValue(f"{_ONLY_READING}: this tool cannot change anything.")
        sql = sql[: tokens[-1].end + 1]
        if dialect == "postgres" and has_params:  # otherwise ? is an operator on JSON
            marks = [token.start for token in tokens if token.token_type.name in ("PLACEHOLDER", "QDCOLON")]
            for position, start in reversed(list(enumerate(marks, 1))):
                sql = f"{sql[:start]} ${position} {sql[start + 1 :]}"
        tree = sqlglot.parse_one(sql, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise InvalidValue(f"The SQL cannot be parsed: {str(error).splitlines()[0]:.300}") from None
    change = tree.find(exp.DML, exp.DDL, exp.Into, exp.Lock, exp.Command)
    if change is not None or not isinstance(tree, exp.Query | exp.Values):
        raise InvalidValue(f"{_ONLY_READING}, and this has {(change or tree).key.upper()} in it.")
    return sql
