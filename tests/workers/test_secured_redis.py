"""A Redis with a login, reached over TLS or a socket: all that a broker's URL says holds for workers and Flower."""

import httpx
import pytest
import trustme

from ripstop.runtime.dispatch import Hint
from ripstop.settings import Settings
from ripstop_workers import connect
from tests.support.services import Redis, free_port
from tests.support.waiting import wait_until
from tests.workers.test_flower import FLOWER

LOGIN = "shop:a%2Fb%40c"


class SecuredRedis(Redis):
    def __init__(self):
        super().__init__()
        self.tls_port, authority = free_port(), trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "authority.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        self.url = f"redis://{LOGIN}@127.0.0.1:{self.port}/0"

    def _command(self):
        tls = f"--tls-port {self.tls_port} --tls-cert-file server.pem --tls-key-file server.pem --tls-auth-clients no"
        users = "--user default off --user shop on >a/b@c ~* &* +@all"
        return [*super()._command(), *f"{tls} {users} --unixsocket redis.sock".split()]


@pytest.fixture(scope="module")
def secured(redis):  # `redis` skips where the program is missing
    with SecuredRedis() as server:
        yield server


@pytest.fixture(params=["tls", "socket"])
def settings(request, secured, tmp_path):
    secured.flush()
    url = {
        "tls": f"rediss://{LOGIN}@127.0.0.1:{secured.tls_port}/3?ssl_ca_certs={secured.folder}/authority.pem",
        "socket": f"redis+socket://{LOGIN}@{secured.folder}/redis.sock?db=3",
    }[request.param]
    return Settings.load(database_url=f"sqlite:///{tmp_path / 'journal.db'}", broker_url=url)


def test_flower_counts_the_messages_that_a_worker_then_takes(settings, processes, start_worker):
    flower = processes.python("-c", FLOWER, settings.broker_url, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    with httpx.Client(base_url=flower.wait_for("ready").split()[-1], trust_env=False) as browser:

        def queues():
            return browser.get("/api/queues/length").raise_for_status().json()["active_queues"]

        hints = [Hint("run-1", f"lookup#{number}", "tool", "lookup", "default") for number in (1, 2)]
        wait_until(lambda: connect(settings).publish(hints))
        assert queues() == [{"name": "ripstop.default", "messages": 2}]
        page = browser.get("/broker").raise_for_status().text
        assert "<td>ripstop.default</td>" in page and "a%2Fb" not in page and "a/b@c" not in page

        worker = start_worker()
        wait_until(lambda: sorted(worker.steps()) == ["lookup#1", "lookup#2"])
        assert queues() == [{"name": "ripstop.default", "messages": 0}]
