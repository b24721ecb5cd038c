"""The compose file's own commands, variables and health checks, as local processes. No container runs."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import yaml

from ripstop.base.durations import seconds
from tests.support.services import free_port
from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
EXAMPLE = dict(re.findall(r"^(\w+)=(.*)$", (DEPLOY / ".env.example").read_text(), re.MULTILINE))
SECRETS = {name: secrets.token_hex(32) for name, value in EXAMPLE.items() if not value}


def read_services(local):
    """The services, with .env filled in, and each key of `local` replaced by its value."""
    text = re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], (DEPLOY / "compose.yaml").read_text())
    variables = EXAMPLE | SECRETS
    text = re.sub(r"\$\{(\w+)(?::-([^}]*)|:\?[^}]*)\}", lambda found: variables.get(found[1], found[2]), text)
    return yaml.safe_load(text)["services"]


def environment(service):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PATH": path, **(EXAMPLE | SECRETS if service.get("env_file") else {}), **service["environment"]}


def is_healthy(service):
    kind, *command = service["healthcheck"]["test"]
    command = ["sh", "-c", *command] if kind == "CMD-SHELL" else command
    return subprocess.run(command, env=environment(service), capture_output=True).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="The health checks are written for the Linux images.")
def test_the_services_take_a_run_through_an_approval(postgres, postgres_url, redis, processes, http, tmp_path):
    processes.launch = subprocess.Popen  # each service imports what it needs itself, as in a container
    redis_port, web_port, flower_port = (str(free_port()) for _ in range(3))
    health = tmp_path / "health"
    local = {"5432": str(postgres.port), "6379": redis_port, "8000": web_port, "5555": flower_port}
    local |= {"@postgres:": "@127.0.0.1:", "@redis:": "@127.0.0.1:", "0.0.0.0": "127.0.0.1", "/tmp/health": str(health)}
    services = read_services(local)
    with psycopg.connect(postgres_url, autocommit=True) as connection:  # what the image does with its variables
        given = services["postgres"]["environment"]
        connection.execute(f"CREATE ROLE {given['POSTGRES_USER']} LOGIN")
        connection.execute(f"CREATE DATABASE {given['POSTGRES_DB']} OWNER {given['POSTGRES_USER']}")

    def start(name, command=None):
        program, *arguments = command or services[name]["command"]
        assert program == "ripstop"
        return processes.start(*arguments, env=environment(services[name]), cwd=DEPLOY / "app", ready=False)

    assert is_healthy(services["postgres"])
    assert not any(is_healthy(services[name]) for name in ("redis", "worker", "web", "flower"))
    become = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    processes.python("-c", become, *services["redis"]["command"], "--bind", "127.0.0.1")
    wait_until(lambda: is_healthy(services["redis"]))
    assert start("migrate").wait() == 0
    running = {name: start(name) for name in ("worker", "web", "flower")}
    maker = start("web", ["ripstop", "token", "create", "approver", "--role", "manager"])
    shop = start("web", ["ripstop", "token", "create", "shop", "--start-only"])
    for name, process in running.items():
        process.wait_for("ready")
        wait_until(lambda name=name: is_healthy(services[name]))
    assert maker.wait() == shop.wait() == 0

    api, approver = f"http://127.0.0.1:{web_port}/api", {"Authorization": f"Bearer {maker.output().strip()}"}
    first, starter = {"workflow": "hello", "id": "first"}, {"Authorization": f"Bearer {shop.output().strip()}"}
    http.post(f"{api}/runs", json=first, headers=starter).raise_for_status()
    [approval] = wait_until(lambda: http.get(f"{api}/approvals", headers=approver).json())
    http.post(f"{api}/approvals/{approval['id']}", json={"decision": "approve"}, headers=approver).raise_for_status()
    assert wait_until(lambda: http.get(f"{api}/runs/first", headers=approver).json()["result"]) == "Hello, world"

    flower, login = f"http://127.0.0.1:{flower_port}", ("ripstop", SECRETS["RIPSTOP_FLOWER_PASSWORD"])
    assert http.get(f"{flower}/tasks").status_code == 401
    assert http.get(f"{flower}/tasks", auth=("ripstop", "wrong")).status_code == 401
    wait_until(lambda: "run hello" in http.get(f"{flower}/api/tasks", auth=login).text)
    assert http.get(f"{flower}/api/task/info/run:default:first", auth=login).json()["state"] == "SUCCESS"
    assert http.get(f"{flower}/task/run:default:first").status_code == http.get(f"{flower}/warning").status_code == 401
    assert http.get(f"{flower}/warning", auth=login).json() == {"warning": ""}
    worker = "ripstop@" + running["worker"].wait_for("ready").split()[1]
    assert http.post(f"{flower}/api/worker/shutdown/{worker}", auth=login).status_code == 403
    wait_until(lambda: "Busy slots" in http.get(f"{flower}/worker/{worker}", auth=login).text)

    for process in running.values():
        assert process.terminate() == 0
        assert not any(secret in process.output() for secret in ("Traceback", *SECRETS.values()))
    assert not is_healthy(services["worker"])
    health.touch()
    os.utime(health, (0, health.stat().st_mtime - 30))  # as a frozen worker leaves it
    assert not is_healthy(services["worker"])


def test_docker_compose_accepts_the_file_only_with_every_secret(tmp_path):
    command = [shutil.which("docker-compose")] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed.")
    shutil.copy(DEPLOY / "compose.yaml", tmp_path)

    def config(variables):
        Path(".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        return subprocess.run([*command, "config", "--format", "json"], capture_output=True, text=True)

    for name in SECRETS:
        refused = config(EXAMPLE | SECRETS | {name: ""})
        assert refused.returncode and name in refused.stderr
    services = json.loads(config(EXAMPLE | SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert set(services["flower"]["environment"]) == {
        "RIPSTOP_BROKER_URL",
        "RIPSTOP_DATABASE_URL",
        "RIPSTOP_FLOWER_PASSWORD",
    }
    worker = services["worker"]
    assert seconds(worker["stop_grace_period"], "grace") > seconds(worker["environment"]["RIPSTOP_DRAIN"], "drain") + 15


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed.")
def test_systemd_accepts_the_units(tmp_path):
    units = sorted(shutil.copytree(DEPLOY / "systemd", tmp_path / "units").glob("*.service"))
    for unit in units:  # it checks that the program exists
        unit.write_text(unit.read_text().replace("/opt/ripstop/bin/ripstop", sys.executable))
    verdict = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert verdict.returncode == 0 and "ripstop" not in verdict.stderr, verdict.stderr
