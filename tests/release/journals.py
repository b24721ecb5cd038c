"""Saved journals: how one is written as SQL and read back, and what a client sees in it."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg

# PostgreSQL's journal is saved encrypted and SQLite's plain, so that both stored forms are held to.
TEST_KEY = "YSBrZXkgZm9yIHRlc3RzLCBhbmQgbm90aGluZyBlbHM="


def kind_of(database_url):
    return database_url.partition(":")[0]


def settings_for(database_url):
    return {"encryption_keys": TEST_KEY} if kind_of(database_url) == "postgresql" else {}


def copy_users_files(folder):
    """Into the working folder, so that no saved journal names a path."""
    shutil.copytree(folder, Path(), ignore=shutil.ignore_patterns("*.py", "*.sql", "*.json", "__*"), dirs_exist_ok=True)


def dump(database_url):
    if kind_of(database_url) == "sqlite":
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
            return "".join(f"{statement}\n" for statement in connection.iterdump())
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", database_url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\")))  # \ is for psql


def restore(database_url, sql):
    if kind_of(database_url) == "sqlite":
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(sql)
    else:
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute(sql)


def seen_by(client):
    """Everything in the journal, as JSON values."""
    runs = client.runs()
    return {
        "runs": {run.id: run.as_json() for run in runs},
        "steps": {run.id: {step.key: step.as_json() for step in client.get(run.id).steps()} for run in runs},
        "approvals": {approval.id: approval.as_json() for approval in client.approvals()},
        "turns": {
            each.name: [turn.as_json() for turn in client.session_turns(each.name, user=each.user)]
            for each in client.sessions()
        },
        "schedules": {schedule.name: schedule.as_json() for schedule in client.schedules()},
        "ladders": {standing.decision: standing.as_json() for standing in client.ladders.standings()},
        "memories": {memory.id: memory.as_json() for memory in client.memories()},
        "indexes": {index.id: index.as_json() for index in client.knowledge.list()},
        "agents": {agent.id: client.agents.config(agent.id) for agent in client.agents.list()},
        "tools": {tool.id: tool.as_json() for tool in client.tools.list()},
    }
