"""ripstop beside DBOS, LangGraph and plain Celery. docs/performance.md gives the method."""
