"""The options of each declaration. Checking a script and building from it both read these tables."""

import re
from typing import Any

from ripstop.errors import InvalidValue, suggestion
from ripstop.kernel.names import check_label
from ripstop.loom.declarations import options as take
from ripstop.loom.declarations.options import Reader, Refused, Settings, Table
from ripstop.loom.problems import Problem
from ripstop.loom.syntax.tree import Declaration
from ripstop.loom.syntax.values import Items, Name, Number, OptionValue, Text
from ripstop.memory.memory import MOST_RECALLED

BUILT_INS = {"web_search": "duckduckgo", "calculator": "calculator", "datetime": "datetime", "current_time": "datetime"}
PROVIDER_KINDS = (
    *("openai_compatible", "openai", "anthropic", "gemini", "ollama"),
    *("xai", "perplexity", "groq", "mistral", "deepseek", "openrouter"),
)
COUNTS = {"two": 2, "three": 3, "four": 4, "five": 5}  # of approvers, as the names of options


def dollars(value: OptionValue) -> str:
    if not isinstance(value, Text) or not (found := re.fullmatch(r"\s*\$?\s*(\d{0,12}\.?\d{1,12})\s*", value.value)):
        raise Refused('takes dollars in quotes, such as "$0.25".')
    return found[1]


def _fraction(value: OptionValue) -> float:
    if not isinstance(value, Number) or value.unit not in ("", "%") or not 0 < value.value <= 100:
        raise Refused("takes a share, such as 80%.")
    return value.value / 100 if value.unit or value.value > 1 else value.value


def _database(value: OptionValue) -> str:
    is_file = isinstance(value, Text) and re.match(r"\s*(jdbc:)?sqlite:", value.value, re.IGNORECASE)
    return take.text(value) if is_file else take.secret(value)


def _address(value: OptionValue) -> str:
    if re.match(r"[^/]*//[^/]*@", url := take.setting(value)):
        raise Refused("has a login in it. Keep the whole address in env.NAME.", "secret")
    return url


def _models(value: OptionValue) -> list[str]:
    return [each.strip() for each in take.sentences(value) if each.strip()]


def _refusals(value: OptionValue) -> list[int | str]:
    given = value.items if isinstance(value, Items) else [value]
    if not all(isinstance(each, Number | Text) for each in given):
        raise Refused('takes statuses and words of the error, such as [402, "declined"].')
    return [take.whole(-(2**31), 2**31)(each) if isinstance(each, Number) else take.text(each) for each in given]


def _role(value: OptionValue) -> str:
    try:
        return check_label(take.word(value), "role")
    except InvalidValue:
        raise Refused("takes the name of a role.") from None


def _header(name: str) -> Reader | None:
    return take.by_name(name) if name.startswith("header.") else None


_EFFECT = take.one_of("reads", "changes")
_ON_UNKNOWN = take.one_of("skip", "retry")

BUDGET = Table(
    {
        "tokens": take.whole(0),
        "calls": take.whole(0),
        "cost": dollars,
        "warn_at": _fraction,
        "when_exhausted": take.one_of("stop", "suspend", "ask"),
    },
    windowed=("tokens", "calls", "cost"),
)
AGENT_BUDGET = Table({**BUDGET.options, "per_call": take.whole()}, windowed=BUDGET.windowed)
_MEMORY = {
    "transcript": take.one_of("none", "own", "all", "full", "shared"),
    "conversation": take.word,
    "session": take.text,
    "limit": take.whole(1, 10_000),
    "user": take.text,
    "facts": take.word,
    "embedding": take.text,
    "recall": take.whole(1, MOST_RECALLED),
    "min_similarity": take.number(-1, 1),
}
_KNOWLEDGE = {
    **dict.fromkeys(("source", "path", "embedding"), take.text),
    **dict.fromkeys(("type", "store"), take.word),  # without effect: every index is in the journal
    **dict.fromkeys(("chunk_size", "top_k"), take.whole()),
    "overlap": take.whole(0),
    "mode": take.one_of("context", "tool"),
    "retrieval": take.one_of("simple", "multi_query", "ensemble"),
}
_GUARD = {
    "pii": take.one_of("mask", "block", "warn"),
    "bias": take.one_of("block", "warn"),
    "bias_model": take.text,
}
_AGENT: dict[str, Reader | Table] = {
    "model": take.text,
    "routing": take.word,
    "persona": take.word,
    "prompt": take.prose,
    "system": take.prose,
    "system_template": take.prose,
    "temperature": take.number(0, 2),
    "max_iterations": take.whole(1, 10_000),
    "tools": take.words,
    "mcp_servers": take.words,
    "approve": take.words,
    "output_schema": take.schema,
    "budget": AGENT_BUDGET,
    "memory": Table(_MEMORY),
    "guard": Table(_GUARD),
    "knowledge": Table(_KNOWLEDGE, without_braces=take.words),
}
_MCP: dict[str, Reader | Table] = {
    "transport": take.one_of("stdio", "http", "sse"),
    "cmd": take.text,
    "args": take.sentences,
    "env": Table({}, others=take.by_name),
    "cwd": take.text,
    "url": _address,
    "auth": take.secret,
    "effects": Table({}, others=lambda tool: _EFFECT),
    "timeout": take.duration,
    "unattended": take.flag,
    "on_unknown": _ON_UNKNOWN,
    "refusals": _refusals,
    "isolation": take.unsupported("Start the server in a container with `cmd`."),
    "pin": take.unsupported("Name the server's version in `cmd`."),
}
_PROVIDER = {
    "use": take.word,
    "base_url": _address,
    "api_key": take.secret,
    "description": take.prose,
    "default_model": take.text,
    **dict.fromkeys(("input_usd_per_million", "output_usd_per_million"), take.number(0, 10**6)),
    **dict.fromkeys(("context_tokens", "max_output_tokens"), take.whole()),
}
_APPROVAL: dict[str, Reader | Table] = {
    "when": take.condition,
    "role": _role,
    "approvers": Table(dict.fromkeys(COUNTS, take.condition), without_braces=take.whole(1, 100)),
    "summary": take.text,
    "remind": take.duration,
    "escalate": Table({"after": take.duration, "role": _role}, ("after", "role")),
    "expires": take.duration,
}
TABLES = {
    "agent": Table(_AGENT),
    "approval": Table(_APPROVAL),
    "budget": BUDGET,
    "knowledge": Table(_KNOWLEDGE),
    "mcp": Table(_MCP),
    "provider": Table(_PROVIDER, ("use",)),
    "persona": Table(dict.fromkeys(("role", "description", "expertise", "tone", "constraints"), take.sentences)),
    "routing": Table(
        {
            "strategy": take.one_of("fallback", "cost_aware"),
            "primary": take.text,
            "fallback": _models,
            "fallbacks": _models,
        },
        ("primary",),
    ),
    "rate_limits": Table(
        {
            "on_limit": take.one_of("suspend", "wait", "fail"),
            "max_wait": take.duration,
            "max_resumes": take.whole(0, 10_000),
        }
    ),
}


def _tool(*required: str, others: Any = Table.others, **options: Reader) -> Table:
    return Table({"use": take.word, "description": take.prose, "effect": _EFFECT, **options}, required, others)


_ACTS: dict[str, Any] = {"timeout": take.duration, "on_unknown": _ON_UNKNOWN, "unattended": take.flag}
_REACHES: dict[str, Any] = {
    "others": _header,
    "timeout": take.duration,
    "hosts": take.words,
    "retries": take.whole(0, 5),
    "allow_http": take.flag,
    "allow_private": take.flag,
    "max_bytes": take.size,
}
_SENDS: dict[str, Any] = _ACTS | _REACHES | {"idempotency": take.flag, "refusals": _refusals}
_CALLS: dict[str, Any] = _SENDS | {
    "base_url": _address,
    "methods": take.words,
    "auth_header": take.text,
    "auth_query": take.text,
    "auth_prefix": take.text,
    "auth_value": take.secret,
    "follow_redirects": take.flag,
}
TOOL_KINDS = {
    "shell": _tool(
        "allow",
        allow=take.words,
        cwd=take.text,
        env_pass=take.words,
        max_output=take.size,
        allow_interpreters=take.flag,
        **_ACTS,
    ),
    "http": _tool("base_url", allow_paths=take.words, **_CALLS),
    "openapi": _tool("spec", spec=take.text, **_CALLS),
    "webhook": _tool("url", url=take.secret, format=take.one_of("slack", "discord", "teams", "json"), **_SENDS),
    "email": _tool(
        "from",
        **dict.fromkeys(("from", "host", "port", "username"), take.setting),
        **dict.fromkeys(("to", "allow_to", "cc", "bcc"), take.words),
        **dict.fromkeys(("attachments", "outbox"), take.text),
        security=take.one_of("starttls", "ssl", "none"),
        password=take.secret,
        max_recipients=take.whole(1, 1000),
        max_per_run=take.whole(1, 10_000),
        **_ACTS,
    ),
    "file": _tool(
        root=take.text,
        mode=take.one_of("read", "write", "readwrite"),
        allow=take.words,
        overwrite=take.flag,
        max_bytes=take.size,
        **_ACTS,
    ),
    "sql": _tool(
        "url",
        url=_database,
        user=take.setting,
        password=take.secret,
        max_rows=take.whole(1, 100_000),
        max_bytes=take.size,
        format=take.one_of("table", "json", "csv"),
        timeout=take.duration,
    ),
    "duckduckgo": _tool(url=take.text, **_REACHES),
    "brave": _tool("api_key", api_key=take.secret, url=take.text, **_REACHES),
    "serpapi": _tool("api_key", api_key=take.secret, url=take.text, **_REACHES),
    "google_search": _tool("api_key", "cx", api_key=take.secret, cx=take.setting, url=take.text, **_REACHES),
    "calculator": _tool(),
    "datetime": _tool(zone=take.text),
    "class": _tool("class", **{"class": take.word}, reach=take.one_of("none", "reads", "fetches", "writes", "sends")),
}


def settings_of(declaration: Declaration, problems: list[Problem] | None = None) -> Settings:
    """The options that are right, as plain values. A tool's or provider's `use` is its kind, in lower case."""
    problems = [] if problems is None else problems
    kind, name, block = declaration.kind, declaration.name.text, declaration.options
    owner = kind if kind == name else f"{kind} {name}"
    if kind not in ("tool", "provider"):
        return take.read(block, TABLES[kind], owner, problems)
    known = TOOL_KINDS if kind == "tool" else PROVIDER_KINDS
    if not isinstance(written := block.get("use"), Name | Text):
        problems.append(Problem.at(written or block, "option", f"{owner} needs `use`, one of: {', '.join(known)}."))
        return {}
    use = (written.text if isinstance(written, Name) else written.value).strip().lower()
    use = BUILT_INS.get(use, use)
    if use not in known:
        message = f"ripstop does not support the {kind} kind `{use:.80}`. {suggestion(use[:80], known)}"
        problems.append(Problem.at(written, "unsupported", message))
        return {}
    return take.read(block, TOOL_KINDS[use] if kind == "tool" else TABLES[kind], owner, problems) | {"use": use}
