"""A real master, replica and sentinel, each with a password."""

import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import trustme

from ripstop import Client
from ripstop.runtime.dispatch import Bulletin, Hint
from ripstop.settings import Settings
from ripstop_workers import brokers, connect
from tests.support.bank import lines
from tests.support.services import Redis
from tests.support.waiting import wait_until
from tests.workers.test_flower import FLOWER

MASTERS, SENTINELS = "hunter-master", "hunter-sentinel"


@pytest.fixture(autouse=True)
def own_brokers(monkeypatch):
    """Their listeners would look for these sentinels all through the later tests."""
    monkeypatch.setattr(brokers, "_brokers", made := {})
    yield
    for broker in made.values():
        broker.reset()


class Member(Redis):
    def __init__(self, certificates, password, *lines):
        super().__init__()
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/0"
        self.lines = ["bind 127.0.0.1", f"port {self.port}", f"requirepass {password}", *lines]
        if certificates:
            self.url = f"rediss{self.url.removeprefix('redis')}?ssl_ca_certs={certificates}/authority.pem"
            self.lines += ["port 0", f"tls-port {self.port}", "tls-replication yes", "tls-auth-clients no"]
            self.lines += [f"tls-{kind}-file {certificates}/server.pem" for kind in ("cert", "key")]
            self.lines += [f"tls-ca-cert-file {certificates}/authority.pem"]

    def _command(self):
        (self.folder / "redis.conf").write_text("\n".join(self.lines))
        return [self._program, "redis.conf", *["--sentinel"] * any("sentinel monitor" in line for line in self.lines)]


class Cluster(ExitStack):
    def start(self, tls=False):
        folder = tls and Path(self.enter_context(tempfile.TemporaryDirectory()))
        if folder:
            (authority := trustme.CA()).cert_pem.write_to_path(folder / "authority.pem")
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        common = MASTERS, f"masterauth {MASTERS}", 'save ""', "repl-diskless-sync-delay 0"
        self.master = self.enter_context(Member(folder, *common))
        self.replica = self.enter_context(Member(folder, *common, f"replicaof 127.0.0.1 {self.master.port}"))
        with self.replica.client() as replica:
            wait_until(lambda: replica.info("replication")["master_link_status"] == "up")
        watch = f"monitor main 127.0.0.1 {self.master.port} 1", f"auth-pass main {MASTERS}"
        times = "down-after-milliseconds main 2000", "failover-timeout main 5000"
        self.sentinel = self.enter_context(Member(folder, SENTINELS, *(f"sentinel {it}" for it in watch + times)))
        self.admin = self.enter_context(self.sentinel.client())
        wait_until(lambda: [it for it in self.admin.sentinel_slaves("main") if it["master-link-status"] == "ok"])
        gone = self.enter_context(Redis())  # a sentinel that is down comes first
        gone.stop()
        self.members = ";".join(f"sentinel://:{MASTERS}@127.0.0.1:{it.port}/2" for it in (gone, self.sentinel))
        self.url = f"{self.members}?master_name=main&sentinel_password={SENTINELS}"
        self.url += f"&ssl=true&ssl_ca_certs={folder}/authority.pem" if folder else ""
        return self

    def fail_over(self, how):
        self.master.process.send_signal(how)
        wait_until(lambda: self.admin.sentinel_get_master_addr_by_name("main")[1] == self.replica.port, 60)


@pytest.fixture
def cluster(request, redis):  # `redis` skips where the program is missing
    with Cluster() as servers:
        yield servers.start(tls=getattr(request, "param", "") == "tls")


@pytest.fixture
def settings(cluster, tmp_path):
    return Settings.load(database_url=f"sqlite:///{tmp_path / 'journal.db'}", broker_url=cluster.url)


@pytest.mark.parametrize(("cluster", "how"), [("tls", signal.SIGKILL), ("plain", signal.SIGSTOP)], indirect=["cluster"])
def test_hints_wakes_tokens_and_flower_follow_a_failover(cluster, how, settings, start_worker, processes):
    flower = processes.python("-c", FLOWER, settings.broker_url, env={"FLOWER_UNAUTHENTICATED_API": "true"})
    worker, here = start_worker(), connect(settings)
    there = connect(Settings("another process", settings.broker_url))
    woken = []
    here.listen(woken.append)
    address = flower.wait_for("ready").split()[-1]
    with httpx.Client(base_url=address, trust_env=False, timeout=30) as browser, here.relay.listen("run") as inbox:

        def check(name):
            hint = Hint("run", name, "tool", name, "default")
            wait_until(lambda: there.publish([hint]) and name in worker.steps(), 60)
            wait_until(lambda: there.announce(Bulletin(name, "ticket", "succeeded")) or name in woken, 60)
            wait_until(lambda: there.relay.send("run", name) or name in inbox.copy(), 60)
            wait_until(lambda: there.publish([hint]) and f"tool {name}" in browser.get("/api/tasks").text, 60)

        check("before")
        cluster.fail_over(how)
        check("after")

        stats = wait_until(lambda: "max-concurrency" in (it := browser.get("/api/workers?refresh=1").text) and it)
        pages = [browser.get(path).raise_for_status().text for path in ("/broker", f"/worker/ripstop@{worker.name}")]
    assert "hunter" not in "".join([stats, *pages, flower.output()])


def test_a_real_worker_finishes_runs_across_a_failover(cluster, processes, postgres_url):
    env = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": cluster.url}
    worker = processes.worker(Path(__file__).parents[1] / "support/bank.py", env=env)
    client, payment = Client(postgres_url, cluster.url), {"step": "pay", "arguments": {"fault": "none"}}
    runs = [client.start("call", payment | {"after": n / 4}) for n in range(20)]
    cluster.fail_over(signal.SIGKILL)
    runs.append(client.start("call", payment))
    assert [run.result(60) for run in runs] == ["receipt"] * 21 and len(lines("ledger")) == 21
    with cluster.replica.client() as master:
        wait_until(lambda: any(each["cmd"] == "brpop" for each in master.client_list()))
    assert "refuses" not in worker.output() and "hunter" not in worker.output()


@pytest.mark.parametrize("wrong", [MASTERS, SENTINELS])
def test_either_wrong_password_is_a_refusal(cluster, processes, wrong):
    env = {"RIPSTOP_BROKER_URL": cluster.url.replace(wrong, "hunter")}
    worker = processes.worker(Path(__file__).parents[1] / "support/bank.py", env=env, ready=False)
    assert len(worker.wait_for("The broker refuses this worker")) < 700
    assert "is ready" not in worker.output() and "hunter" not in worker.output()


def test_a_celery_app_with_the_same_sentinels_can_be_attached(cluster, processes, postgres_url):
    Path("proj.py").write_text(f"""
from celery import Celery
from tests.support.bank import app as bank
app = Celery("proj", broker={cluster.members.partition(";")[2]!r})
app.conf.broker_transport_options = {{"master_name": "main", "sentinel_kwargs": {{"password": {SENTINELS!r}}}}}
bank.attach(app)
""")
    env = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": cluster.url}
    command = "-m celery -A proj worker --without-mingle -c 1"
    processes.python(*command.split(), env=env | {"PYTHONPATH": str(Path(__file__).parents[2])})
    assert Client(postgres_url, cluster.url).start("call", {"step": "neighbour"}).result(45) == "fine"
