"""The proxy's faults are what they claim to be."""

import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield listener


@pytest.fixture
def proxy(server):
    with Proxy(f"tcp://127.0.0.1:{server.getsockname()[1]}") as proxy:
        yield proxy


@pytest.fixture
def connect(server, proxy):
    """Gives both ends of a new connection."""
    with ExitStack() as stack:
        address = "127.0.0.1", urlsplit(proxy.url).port
        yield lambda: (stack.enter_context(socket.create_connection(address)), stack.enter_context(server.accept()[0]))


def has_nothing(end):
    try:
        end.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK)
    except BlockingIOError:
        return True
    return False


def test_a_slow_link_delays_both_directions(proxy, connect):
    near, far = connect()
    proxy.round_trip, began = 0.1, time.monotonic()
    near.send(b"ping")
    far.send(far.recv(9))
    assert near.recv(9) == b"ping"
    assert time.monotonic() - began >= 0.1
    assert proxy.delayed == 2


@pytest.mark.parametrize(("reset", "arrives"), [(False, b"secret"), (True, b"")])
def test_one_silent_connection_leaves_the_others_alone(proxy, connect, reset, arrives):
    (near, far), (other_near, other_far) = connect(), connect()
    proxy.silence_next(b"cre")
    near.send(b"secret")
    wait_until(proxy.held)
    other_near.send(b"secret")
    assert other_far.recv(9) == b"secret"
    assert has_nothing(far)
    assert proxy.silent() == proxy.connections[:1]
    proxy.heal(reset)
    assert far.recv(9) == arrives
    assert proxy.used_since(0) == proxy.connections[reset:]


def test_a_black_hole_holds_new_connections_and_closes_too(proxy, connect):
    old_near, old_far = connect()
    proxy.black_hole()
    new_near, new_far = connect()
    old_far.close()
    new_near.send(b"hello")
    wait_until(lambda: proxy.held() == 2)
    assert has_nothing(old_near) and has_nothing(new_far)
    proxy.heal()
    assert (old_near.recv(9), new_far.recv(9)) == (b"", b"hello")
