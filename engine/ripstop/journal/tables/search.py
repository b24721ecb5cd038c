"""The index that runs are searched by. All of it can be made again from the runs."""

from sqlalchemy import Index, text

from ripstop.journal.tables.columns import Table, index, moment, path, string

WORD_ARRAY = "string_to_array(words, ' ')"


class SearchRow(Table, table=True):
    """Under encryption, `failure` and `words` are keyed digests, and `words` has nothing of the inputs."""

    __tablename__ = "ripstop_search"
    __table_args__ = (
        index("search_failures", "failure", "created_at", "run_id", "tenant", where="failure IS NOT NULL"),
        index("search_failed_tools", "failed_tool", "created_at", "run_id", "tenant", where="failed_tool IS NOT NULL"),
        Index("ripstop_search_words", text(WORD_ARRAY), postgresql_using="gin").ddl_if(dialect="postgresql"),
    )

    run_id: str = string(primary_key=True)
    tenant: str = string()  # these two are copies
    created_at: float = moment()
    failure: str | None = string()  # the group of a failed run's error
    failed_tool: str | None = string()  # the last that failed, in a run that succeeded
    names: str = path()  # its id, workflow, user and labels, folded
    words: str = path()  # of its inputs and business keys, each between spaces
