"""Reads a PostgreSQL URL as hosted services and other drivers write it, and gives it in libpq's words and our own.

No translation asks less of TLS than the scheme's own driver would. No message quotes a value, which may be a password.
"""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode

from ripstop.errors import UsageError
from ripstop.redaction import MASK

_LIBPQ = """
    application_name channel_binding client_encoding connect_timeout dbname fallback_application_name gssdelegation
    gssencmode gsslib host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname
    load_balance_hosts max_protocol_version min_protocol_version oauth_client_id oauth_client_secret oauth_issuer
    oauth_scope options passfile password port require_auth requirepeer scram_client_key scram_server_key service
    ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl sslcrldir sslkey
    sslkeylogfile sslmode sslnegotiation sslpassword sslrootcert sslsni target_session_attrs tcp_user_timeout user
    """.split()  # noqa: SIM905
_SECRETS = ("password", "sslpassword", "oauthclientsecret", "scramclientkey", "scramserverkey")
_SETTINGS = ("search_path", "statement_timeout")  # a pooler would refuse or drop these as a connection starts
_OWN = ("pool_mode", "connection_limit", "pool_timeout", *_SETTINGS)
# Labels, and the tuning of another driver's own workings.
_IGNORED = """
    supa workaround uselibpqcompat statementcachesize preparedstatementcachesize preparethreshold preparedstatements
    preparedstatementcachequeries rewritebatchedinserts tcpkeepalive maxconnectionlifetime maxidleconnectionlifetime
    """.split()  # noqa: SIM905
_REFUSED = {
    "sslidentity": "Give the client's certificate and key as PEM files, in sslcert and sslkey.",
    "socketfactory": "Connect to the address of the service's own proxy.",
}
_TLS_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_LIBPQ_TLS = (("ssl", "true"), ("requiressl", "1"))
_SWITCH = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)
_SERVER_TYPES = {"primary": "primary", "master": "primary", "preferprimary": "any", "any": "any"} | {
    **dict.fromkeys(("secondary", "slave"), "standby"),
    **dict.fromkeys(("prefersecondary", "preferslave"), "prefer-standby"),
}
# As in libpq, a password may hold ? and #. Azure's user names hold an @.
_URL = re.compile(r"(?:([^@/]*(?:@[^@/?]*)*)@)?([^?]*)\??(.*)", re.DOTALL)
_UNENCODED = re.compile(r"[@\s]|%(?![0-9A-Fa-f]{2})")
_HOST = re.compile(r"(\[[^\]]+\]|[^:\[]*)(:[0-9]*)?")
_ENCODE = "Percent-encode any of / ? @ & in the password."
_Options = dict[str, str]


class _Unknown(ValueError):
    """Its message quotes an option's name."""


class Address(NamedTuple):
    """A URL from `parse_postgres_url`, with our own options taken out."""

    libpq_url: str
    settings: Mapping[str, str]  # PostgreSQL's
    pool_mode: str | None
    connection_limit: int | None
    pool_timeout: int | None

    @classmethod
    def of(cls, url: str) -> "Address":
        start, pairs = _split(url.partition("://")[2], unquote)
        options = dict(pairs)
        settings = {name: options.pop(name) for name in _SETTINGS if name in options}
        mode = options.pop("pool_mode", None)
        limit, timeout = (int(options.pop(name, 0)) or None for name in ("connection_limit", "pool_timeout"))
        return cls(_join(start, options), settings, mode, limit, timeout)


def parse_postgres_url(rest: str, what: str, *, is_jdbc: bool = False) -> str:
    """`rest` is what follows the scheme."""
    start, pairs = _split(rest, unquote_plus if is_jdbc else unquote)
    _, hosts, database = _parts(start)
    if not all(map(_HOST.fullmatch, hosts.split(","))) or re.search("@.*/", database):
        raise UsageError(f"{what} has a host or a port that cannot be read. {_ENCODE}")
    options: _Options = {}
    pairs = _with_hosts_joined(pairs if is_jdbc else _with_libpq_tls(pairs))
    name = ""
    try:
        for name, value in dict(pairs).items():  # of an option that is repeated, libpq takes the last
            for new_name, new_value in _translate(name, value).items():
                if options.setdefault(new_name, new_value) != new_value:
                    raise ValueError(f"gives {new_name} twice, with different values. Keep one.")
        _settle_tls(options, "verify-full" if is_jdbc else "require")
    except ValueError as error:
        problem = str(error)
        if isinstance(error, _Unknown) and _may_be_secret(name, pairs):
            problem = f"has an option that cannot be read. Remove it. {_ENCODE}"
        raise UsageError(f"{what} {problem}") from None
    return _join(start, options)


def shown(url: str) -> str:
    """A database's URL for a message: only its user, hosts and database."""
    if url.startswith("sqlite:"):
        return url
    if _may_be_misread(url):
        return f"postgresql://{MASK}"
    start, pairs = _split(url.partition("://")[2], unquote)
    user, hosts, database = _parts(start)
    places = {name: value for name, value in pairs if name in ("user", "host", "hostaddr", "port", "dbname")}
    return _join(f"{user}{'@' * bool(user)}{hosts}{database}", places)


def without_misread_parts(message: str, url: str) -> str:
    """A driver's message quotes the host or the database, which in a malformed URL may be pieces of the password."""
    return re.sub(r"""["'].*["']""", MASK, message) if _may_be_misread(url) else message


def _may_be_misread(url: str) -> bool:
    start, _ = _split(url.partition("://")[2], unquote)
    return not url.startswith("sqlite:") and bool(re.search("[@=]", "".join(_parts(start)[1:])))


def _may_be_secret(name: str, pairs: list[tuple[str, str]]) -> bool:
    """Whether what was taken for an option's name may be the rest of a password."""
    at = [each for each, _ in pairs].index(name)
    follows_secret = any(_plain(each) in _SECRETS for each, _ in pairs[:at])
    return follows_secret or not re.fullmatch(r"[\w.-]+", name) or any("@" in "".join(pair) for pair in pairs[at:])


def _parts(start: str) -> tuple[str, str, str]:
    """The user, the hosts, and the database with its slash."""
    authority, slash, database = start.partition("/")
    login, _, hosts = authority.rpartition("@")
    return login.partition(":")[0], hosts, slash + database


def _split(rest: str, decode: Callable[[str], str]) -> tuple[str, list[tuple[str, str]]]:
    found = _URL.fullmatch(rest)
    assert found is not None
    login = "" if found[1] is None else _UNENCODED.sub(lambda it: quote(it[0]), found[1]) + "@"
    pairs = [pair.partition("=") for pair in found[3].split("&") if pair]
    return login + found[2], [(decode(name), decode(value)) for name, _, value in pairs]


def _join(start: str, options: _Options) -> str:
    return f"postgresql://{start}?{urlencode(options, safe='/,', quote_via=quote)}".removesuffix("?")


def _with_hosts_joined(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """SQLAlchemy writes several hosts as host=a:5432&host=b:5433."""
    hosts = [re.fullmatch(r"([^:/]*):(\d+)|(.*)", value, re.DOTALL) for name, value in pairs if name == "host"]
    names, ports = (",".join(host[a] or host[b] or "" for host in hosts if host) for a, b in ((1, 3), (2, 2)))
    joined = [("host", names)] * bool(hosts) + [("port", ports)] * bool(ports.strip(","))
    return joined + [pair for pair in pairs if pair[0] != "host"]


def _with_libpq_tls(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """To libpq these are spellings of sslmode, so the last counts. Here they never undo a check that is asked for."""
    if dict(pairs).get("sslmode", "").startswith("verify"):
        return [pair for pair in pairs if pair not in _LIBPQ_TLS]
    return [("sslmode", "require") if pair in _LIBPQ_TLS else pair for pair in pairs]


def _plain(name: str) -> str:
    """JDBC's applicationName is libpq's application_name."""
    return name.lower().replace("_", "").replace("-", "")


def _translate(name: str, value: str) -> _Options:
    def choice(choices: Mapping[str, _Options]) -> _Options:
        if value.lower() not in choices:
            raise ValueError(f"has a value for {name} that cannot be used. It takes {', '.join(choices)}.")
        return choices[value.lower()]

    def switch(on: _Options, off: _Options) -> dict[str, _Options]:
        return {word: on if is_on else off for word, is_on in _SWITCH.items()}

    def number(least: int) -> int:
        if not re.fullmatch("[0-9]{1,6}", value) or int(value) < least:
            raise ValueError(f"needs a whole number from {least} for {name}.")
        return int(value)

    modes = {mode: {"sslmode": mode} for mode in _TLS_MODES} | {"no-verify": {"sslmode": "require"}}
    match plain := _plain(name):
        case "sslmode":
            return choice(modes)
        case "ssl":
            return choice(modes | switch({"ssl": "true"}, {"sslmode": "disable"}) | {"": {"ssl": "true"}})
        case "requiressl":
            return choice(switch({"sslmode": "require"}, {}))
        case "sslaccept":
            return choice({"strict": {"sslaccept": "strict"}, "accept_invalid_certs": {}})
        case "sslfactory":
            factories = {"nonvalidating": "unchecked", "defaultjavassl": "checked", "libpq": "as libpq"}
            return choice({f"org.postgresql.ssl.{it}factory": {"sslfactory": kind} for it, kind in factories.items()})
        case "pgbouncer":  # false says only that Prisma may prepare statements, which some poolers allow
            return choice(switch({"pool_mode": "transaction"}, {}))
        case "poolmode":
            return choice({mode: {"pool_mode": mode} for mode in ("transaction", "session")})
        case "connectionlimit" | "poolmaxconns":
            return {"connection_limit": str(number(1))}
        case "pooltimeout":
            return {"pool_timeout": str(number(1))}
        case "connecttimeout" | "logintimeout":
            if not re.fullmatch(r"[-+]?[0-9]{1,9}(\.[0-9]*)?", value.strip()):
                raise ValueError(f"needs a number of seconds for {name}.")
            return {"connect_timeout": value.strip()}
        case "sockettimeout" | "commandtimeout":
            return {"statement_timeout": f"{value}s"} if number(0) else {}
        case "schema":
            return {"search_path": '"{}"'.format(value.replace('"', '""'))} if value else {}
        case "currentschema":
            return {"search_path": value}
        case "targetservertype":
            return choice({kind: {"target_session_attrs": attrs} for kind, attrs in _SERVER_TYPES.items()})
        case "loadbalancehosts" if value.lower() in ("true", "false"):
            return {"load_balance_hosts": "random"} if _SWITCH[value.lower()] else {}
        case "options":
            return _without_settings(value)
    if plain in _IGNORED:
        return {}
    if plain in _REFUSED:
        raise ValueError(f"has the option {name}, which ripstop cannot honour. {_REFUSED[plain]}")
    if known := next((each for each in (*_LIBPQ, *_OWN) if _plain(each) == plain), None):
        return {known: value}
    close = get_close_matches(name.lower(), (*_LIBPQ, *_OWN, "ssl", "schema", "pgbouncer"), n=1, cutoff=0.75)
    fix = f"Did you mean {close[0]!r}?" if close else "Remove it."
    raise _Unknown(f"has the option {name!r:.60}, which ripstop does not know. {fix}")


def _without_settings(options: str) -> _Options:
    setting = re.compile(rf"(?:^|(?<!\\)\s+)(?:-c\s*|--)({'|'.join(_SETTINGS)})=((?:\\.|\S)*)")
    found = {name: re.sub(r"\\(.)", r"\1", value) for name, value in setting.findall(options)}
    return found | ({"options": rest} if (rest := setting.sub("", options).strip()) else {})


def _settle_tls(options: _Options, when_on: str) -> None:
    """`when_on` is what ssl=true means if no sslmode is given."""
    is_on, is_strict, factory = (options.pop(name, None) for name in ("ssl", "sslaccept", "sslfactory"))
    if (is_on or is_strict) and options.get("sslmode") in ("disable", "allow", "prefer"):
        raise ValueError("both asks for TLS and allows going without. Keep one option, such as sslmode=verify-full.")
    if is_strict and "sslcert" in options and not options.keys() & {"sslkey", "sslrootcert"}:
        options["sslrootcert"] = options.pop("sslcert")  # Prisma's name for it
    if is_strict or (factory == "checked" and options.get("sslmode") != "disable"):
        options["sslmode"] = "verify-full"
    elif is_on:
        options.setdefault("sslmode", "require" if factory == "unchecked" else when_on)
