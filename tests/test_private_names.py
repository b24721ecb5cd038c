"""Each private name that we take from another library is used in one place, and is still what it was."""

import ast
import inspect
import pkgutil
import re
import sys
from collections import Counter

import pytest

from tests.support import private_names

# For each of our places: who has the name, and the name. A function that we call or override has its parameters.
USES = {
    "ripstop.base.frames": {"sys": "_current_frames"},
    "ripstop.base.shared_loop": {"asyncio:Handle": "_context"},
    "ripstop.journal.db.poolers": {
        "psycopg:Cursor": (
            "_check_results(results) _convert_query(query,params) _set_results(results) _start_query(query)"
        )
    },
    "ripstop.kernel.asyncio_internals": {
        "asyncio": "_get_running_loop() _set_running_loop(loop)",
        "asyncio.tasks": "_GatheringFuture",
        "asyncio:Future": "_exception",
    },
    "ripstop.kernel.awaiters": {"asyncio:Future": "_callbacks _loop", "asyncio.tasks": "_outer_done_callback"},
    "ripstop.kernel.cleanup": {"contextlib": "_AsyncGeneratorContextManager"},
    "ripstop.kernel.forgotten_effects": {"asyncio:Future": "_log_traceback"},
    "ripstop.kernel.loop": {
        "asyncio:Handle": "_callback",
        "asyncio.futures": "_set_result_unless_cancelled(fut,result)",
    },
    "ripstop.kernel.ordering": {
        "asyncio.futures": "_chain_future(source,destination)",
        "asyncio.tasks": "_AsCompletedIterator",
    },
    "ripstop.kernel.schemas": {
        "pydantic.json_schema:GenerateJsonSchema": (
            "_config _get_alias_name(field,name) _named_required_fields_schema(named_required_fields)"
        )
    },
    "ripstop.kernel.signals": {"asyncio:Handle": "_run()", "asyncio.tasks": "_done_callback"},
    "ripstop.kernel.unstarted": {"warnings": "_warn_unawaited_coroutine"},  # it is replaced, so its parameters are ours
    "ripstop.kernel.values.declared": {"pydantic.types": "_serialize_secret _serialize_secret_field"},
    "ripstop.redaction": {"os:environ": "_data"},
    "ripstop.runtime.io_guard": {"importlib._bootstrap": "_initializing"},
    "ripstop.testing.inline_worker": {"asyncio": "_enter_task(loop,task) _leave_task(loop,task)"},
    "ripstop.tools.builtin.smtp": {"smtplib:SMTP": "_host"},
    "ripstop_workers.celery_app": {
        "celery:Celery": (
            "_get_backend() _connection(url,userid,password,virtual_host,port,ssl,connect_timeout,transport,"
            "transport_options,heartbeat,login_method,failover_strategy,kwargs)"
        )
    },
    "ripstop_workers.consumer": {"celery.worker:WorkController": "_shutdown(warm)"},
    "ripstop_workers.dashboard.pages": {"tornado.template:Loader": "_create_template(name)"},
    "ripstop_workers.dashboard.rows": {"celery.events.state:State": "_seen_types"},
    "ripstop_workers.local_transport": {
        "kombu.transport.virtual:Channel": (
            "_active_queues _tag_to_queue _queue_bind _delete(queue,args,kwargs) _get(queue,timeout) _size(queue) "
            "_has_queue(queue,kwargs) _lookup(exchange,routing_key,default) _new_queue(queue,kwargs) "
            "_put(queue,message) _purge(queue)"
        ),
        "kombu.transport.virtual.exchange:FanoutExchange": "_put_fanout",
    },
    "ripstop_workers.messages": {"kombu.transport.virtual:Transport": "_deliver(message,queue)"},
    "ripstop_workers.redis_transport": {
        "kombu.transport.redis:Channel": "_in_poll _next_delivery_tag() _get_pool(asynchronous)"
    },
    "ripstop_workers.slots": {"celery": "_state", "celery.concurrency.base:BasePool": "_get_info()"},
}
SINCE = {"_AsCompletedIterator": (3, 13)}
LISTED = [
    (place, owner, *re.fullmatch(r"(\w+)(?:\((.*)\))?", entry).groups())
    for place, owners in USES.items()
    for owner, entries in owners.items()
    for entry in entries.split()
]


def test_every_use_is_listed():
    found = set(private_names.uses())
    assert found == {(place, name) for place, _, name, _ in LISTED}, "Use a public name, or list this one in USES."


def test_no_two_modules_use_the_same_name():
    counts = Counter((owner, name) for _, owner, name, _ in LISTED)
    assert [use for use, count in counts.items() if count > 1] == []


@pytest.mark.parametrize(("owner", "name", "parameters"), [each[1:] for each in LISTED])
def test_the_library_still_has_it(owner, name, parameters):
    if sys.version_info < SINCE.get(name, ()):
        pytest.skip("This Python is older than the name.")
    owner = pkgutil.resolve_name(owner)
    if parameters is None:  # it may be set on an instance, or be local to a function
        assert hasattr(owner, name) or re.search(rf"\b{name}\b", inspect.getsource(owner))
    else:
        found = inspect.signature(getattr(owner, name)).parameters
        assert ",".join(each for each in found if each != "self") == parameters


@pytest.mark.parametrize(
    "code",
    [
        "from celery._new import thing",
        "from celery import _new",
        "thing._new",
        "getattr(thing, '_new', None)",
        "import kombu; kombu.thing._ours",
        "thing._ours  # type: ignore[attr-defined]",
        "frame.f_code.co_name == '_new'",
    ],
)
def test_a_new_use_is_noticed(code):
    assert {"_new", "_ours"} & set(private_names.used_in(ast.parse(code), code, {"_ours"}))
