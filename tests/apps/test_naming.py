"""A change of name must not lose an app's keys or its waiting runs."""

import json
from pathlib import Path

import pytest

from ripstop import App, Client, NotFound, UsageError
from ripstop.journal.db import apps
from ripstop.journal.db.apps import open_app
from ripstop.journal.db.schema import open_database, pool
from tests.release import journals


@pytest.mark.parametrize(("before", "after"), [(None, "shop"), ("shop", "store"), ("shop", None)])
def test_a_changed_name_is_refused_until_the_app_is_renamed(
    database_url, ripstop, write, paid, monkeypatch, before, after
):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    ripstop("run", write("shop.py", before), "--input", "order=81")
    ripstop("run", "shop.py", "--id", "held", "--input", "order=82", "--input", "wait=true")

    refused = ripstop("run", write("shop.py", after), "--input", "order=81")
    fix = f"apps rename {before or 'default'} {after or 'default'}"
    assert (refused.returncode, fix in refused.stderr, paid()) == (2, True, ["shop 81"])

    assert ripstop(*fix.split()).returncode == 0
    assert ripstop("run", "shop.py", "--input", "order=81").returncode == 0
    ripstop("approve", json.loads(ripstop("approvals", "--json").stdout)[0]["id"])
    assert ripstop("run", "shop.py", "--id", "held").returncode == 0
    assert paid() == ["shop 81", "shop 82"]
    assert ripstop("run", write("shop.py", before), "--input", "order=81").returncode == 2  # the old code


def test_an_earlier_release_or_a_moved_file_is_no_sign_of_another_app(ripstop, write, paid, tmp_path):
    (tmp_path / "release-2").mkdir()
    ripstop("run", write("shop.py", "shop"), "--input", "order=81")
    assert "apps rename" in ripstop("run", write("release-2/shop.py", "store"), "--input", "order=81").stderr
    (tmp_path / "shop.py").write_text("from store import app")
    assert "apps rename" in ripstop("run", write("store.py", "store"), "--input", "order=81").stderr
    assert paid() == ["shop 81"]


@pytest.mark.parametrize(
    ("named", "other", "others_name"), [("shop", "hotel", None), ("hotel", "shop", None), ("shop", "hotel", "hotel")]
)
def test_one_of_two_programs_that_had_no_name_cannot_leave_its_work_behind(
    database_url, ripstop, write, paid, monkeypatch, named, other, others_name
):
    monkeypatch.setenv("RIPSTOP_DATABASE_URL", database_url)
    ripstop("run", write(f"{other}.py", None), "--input", "order=81")
    ripstop("run", f"{other}.py", "--id", "held", "--input", "order=82", "--input", "wait=true")
    assert "every App that ran as default" in ripstop("apps", "rename", "default", named).stdout
    assert ripstop("run", write(f"{named}.py", named), "--input", "order=1").returncode == 0

    program = write(f"{other}.py", others_name)
    for refused in (ripstop("check-deploy", program), ripstop("run", program, "--input", "order=81")):
        assert (refused.returncode, f'write App(name="{named}")' in refused.stderr) == (2, True)
    assert list(apps.listed(database_url)) == [named]

    assert ripstop("run", write(f"{other}.py", named), "--input", "order=81").returncode == 0
    ripstop("approve", json.loads(ripstop("approvals", "--json").stdout)[0]["id"])
    assert ripstop("run", program, "--id", "held").returncode == 0
    assert paid() == sorted([f"{named} 1", f"{other} 81", f"{other} 82"])


def test_a_neighbour_in_the_same_process_may_hold_the_newcomers_work_too(database_url):
    App(database_url).client().start("booking")
    apps.rename(database_url, "default", "shop")
    shop, hotel = App(database_url, name="shop"), App(database_url, name="hotel")
    assert len(shop.client().runs()) == 1
    with pytest.raises(UsageError, match="must stay in that app"):
        hotel.client()


def test_keys_that_outlive_their_runs_still_guard_the_name(ripstop, write):
    ripstop("run", write("shop.py", "shop"), "--input", "order=81")
    assert Client().prune("0s").runs == 1
    assert "apps rename shop store" in ripstop("run", write("shop.py", "store"), "--input", "order=81").stderr


def test_another_app_is_added_on_purpose(ripstop, write, paid):
    ripstop("run", write("shop.py"), "--input", "order=81")
    assert "apps add hotel" in ripstop("run", write("hotel.py", "hotel"), "--input", "order=81").stderr
    assert "Added" in ripstop("apps", "add", "Hotel").stdout
    assert "already" in ripstop("apps", "add", "hotel").stdout
    for file in ("hotel.py", "shop.py"):
        assert ripstop("run", file, "--input", "order=81").returncode == 0
    assert paid() == ["hotel 81", "shop 81"]


def test_a_journal_with_no_list_of_apps_is_the_unnamed_apps(database_url):
    with open_database(database_url).engine.connect() as connection:
        connection.exec_driver_sql("DROP TABLE ripstop_apps")
    App(database_url).client().start("ticket", id="old")
    with pytest.raises(UsageError, match="apps rename default shop"):
        App(database_url, name="shop").client()
    apps.rename(database_url, "default", "shop")
    assert [run.id for run in App(database_url, name="shop").client().runs()] == ["old"]


def test_a_released_journal_is_named_and_joined_with_nothing_lost(empty_database_url, ripstop, monkeypatch):
    def contents():
        with pool(url).engine.connect() as connection:
            queries = ("SELECT id, status FROM ripstop_runs", "SELECT key, state FROM ripstop_keys")
            return [sorted(connection.exec_driver_sql(sql)) for sql in queries]

    monkeypatch.setenv("RIPSTOP_DATABASE_URL", url := empty_database_url)
    journals.restore(url, (Path(journals.__file__).with_name("format_1") / f"{journals.kind_of(url)}.sql").read_text())
    before = contents()
    with pytest.raises(UsageError, match="apps rename default desk"):
        App(name="desk").client()
    for command in ("apps add hotel", "apps rename default desk", "--app desk db upgrade"):
        assert ripstop(*command.split()).returncode == 0
    assert Client(name="hotel").runs() == []
    assert open_app(App(name="desk").settings)[1] is pool(url)
    assert all(before) and contents() == before


def test_a_role_that_may_not_write_can_still_read(postgres_url):
    apps.add(postgres_url, "shop")
    url = f"{postgres_url}?options=-cdefault_transaction_read_only%3Don"
    assert App(url, name="shop").client().runs() == []


def test_the_first_app_gets_what_clients_put_in_a_new_journal(database_url):
    early, app = Client(database_url).start("ticket"), App(database_url, name="shop")

    @app.workflow
    async def ticket(ctx) -> str:
        return "done"

    with app.worker():
        assert early.result(60) == "done"
    assert list(apps.listed(database_url)) == ["shop"]


def test_only_an_unused_app_can_be_removed_and_none_merged(database_url):
    apps.add(database_url, "shop")
    with pytest.raises(UsageError, match="only app"):
        apps.remove(database_url, "shop")
    Client(database_url).start("ticket")
    apps.add(database_url, "shpo")
    with pytest.raises(UsageError, match="cannot be merged"):
        apps.rename(database_url, "shop", "shpo")
    with pytest.raises(UsageError, match="has runs"):
        apps.remove(database_url, "shop")
    apps.remove(database_url, "shpo")
    with pytest.raises(NotFound, match="no app shpo"):
        apps.rename(database_url, "shpo", "hotel")
    assert len(Client(database_url).runs()) == 1


@pytest.mark.parametrize("name", ["", " ", "my shop", "-shop", "shop.eu", "a" * 61, "café", "x'; DROP--", "a\nb", 7])
def test_a_bad_name_is_refused_at_once(name):
    with pytest.raises(UsageError, match="An app's name has 1 to 60 letters"):
        App(name=name)


def test_the_longest_names_stay_apart(database_url):
    first, second = (App(database_url, name="Refund-Desk_" + "x" * 47 + last) for last in "ab")
    first.client().start("ticket")
    assert (len(first.client().runs()), second.client().runs()) == (1, [])


@pytest.mark.parametrize(("folder", "name"), [("My Desk (2)", "my-desk-2"), ("店", "refund-desk")])
def test_init_names_the_app_after_its_folder(ripstop, tmp_path, folder, name):
    ripstop("init", folder)
    assert f'App(name="{name}")' in (tmp_path / folder / "steps.py").read_text()
