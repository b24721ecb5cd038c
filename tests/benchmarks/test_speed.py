"""The speed benchmark's arithmetic, payments, link and seeding. No test here is timed."""

import time

import psycopg
import pytest

from benchmarks.speed import flows, seeding, tables
from benchmarks.speed.__main__ import parser
from benchmarks.speed.link import Link
from benchmarks.speed.meters import query
from benchmarks.speed.report import BEGIN, END, between_markers
from benchmarks.speed.results import Results
from ripstop import App
from tests.support import quick_schema

OTHERS = dict.fromkeys([*tables.COSTS, "noise_cores", "idle_trips_per_second", "link_ms"], 0)


def results(workload, measure, **by_peer):
    samples = {peer: [{**OTHERS, measure: value} for value in values] for peer, values in by_peer.items()}
    return Results("a machine", 1, {}, {workload: samples})


@pytest.mark.parametrize(
    ("dbos", "verdict"), [([6, 1, 4], "| 1x (0.50 to 1.5) | met |"), ([3, 2, 1], "| 2x (0.50 to 3) | **missed** |")]
)
def test_a_target_is_judged_on_the_median_of_each_rounds_ratio_and_a_loss_is_shown(dbos, verdict):
    page = tables.render(results("chain", "ms_per_step", payment=[9, 1, 2], dbos=dbos))
    assert f"| at most 1.5x {verdict}" in page
    assert "| 2 (1 to 9) |" in page


def test_a_target_whose_peer_was_left_out_is_not_judged():
    assert "Targets" not in tables.render(results("chain", "ms_per_step", payment=[1]))


def test_throughput_is_judged_against_the_better_peer():
    page = tables.render(results("throughput", "steps_per_second", payment=[600], dbos=[300], langgraph=[500]))
    assert "| at least 1.5x | 1.2x | **missed** |" in page


def test_a_child_runs_trips_leave_out_its_step_and_the_error_of_the_idle_estimate():
    page = tables.render(results("trips", "trips_per_step", bare=[1.99], child=[10.02]))
    assert "| Round trips for a child run | at most 8 | 8 | met |" in page


@pytest.mark.parametrize(
    ("given", "peers"), [("payment", ["payment"]), ("dbos,bare", ["bare", "dbos"]), ("ripstop", ["payment", "bare"])]
)
def test_ripstop_is_measured_in_either_variant_or_both(given, peers):
    assert parser().parse_args(["--peers", given]).peers == peers


def test_the_link_counts_one_trip_for_each_answer_that_was_waited_for(postgres_url, processes):
    link = Link(processes, postgres_url, 0.002)
    with psycopg.connect(link.url, autocommit=True) as connection:
        began = time.time()
        with connection.transaction():
            assert connection.execute("SELECT length(%s)", ["x" * 10]).fetchone() == (10,)
        assert len(connection.execute("SELECT repeat('x', 1000000)").fetchone()[0]) == 1_000_000  # many packets
        assert link.trips(began, time.time()) == 4


@pytest.mark.parametrize(("shape", "payments"), [("chain", 3), ("fan", 4)])
def test_every_payment_has_a_key_of_its_own_and_needs_no_approval(postgres_url, shape, payments):
    app = App(postgres_url)
    app.registry.include(flows.app.registry)
    with app.worker():
        for _ in range(2):
            app.client().start(shape, {"steps": 3, "pause": 0, "variant": "payment"}).result(60)
    assert query(postgres_url, "SELECT count(*) FROM ripstop_keys") == [(2 * payments,)]


def test_only_the_text_between_the_markers_is_rewritten():
    assert between_markers(f"a{BEGIN}old{END}z", "new") == f"a{BEGIN}\n\nnew\n\n{END}z"
    with pytest.raises(ValueError, match="needs the lines"):
        between_markers(f"a{BEGIN}analysis", "new")


def test_a_seeded_run_is_as_good_as_a_real_one(postgres_url, monkeypatch):
    monkeypatch.setattr("ripstop_migrations.upgrade", quick_schema.upgrade)  # a copy is inserted already paused
    app = App(postgres_url)
    app.registry.include(flows.app.registry)
    client = app.client()
    with app.worker():
        assert client.start("paused", id="model").wait(60) == "paused"
        seeding.copy_run(postgres_url, "model", 3)
        assert len(client.approvals()) == 4
        (approval,) = client.approvals("model-2")
        client.approve(approval.id, by="manager")
        assert client.get("model-2").result(60) > 0


def test_a_seeded_payment_has_a_key_of_its_own(postgres_url, monkeypatch):
    monkeypatch.setattr("ripstop_migrations.upgrade", quick_schema.upgrade)
    app = App(postgres_url)
    app.registry.include(flows.app.registry)
    with app.worker():
        app.client().start("chain", {"steps": 12, "pause": 0, "variant": "payment"}, id="model").result(60)
    seeding.copy_run(postgres_url, "model", 11)  # step 1 of copy 11 is not step 11 of copy 1
    joined = "ripstop_keys k JOIN ripstop_steps s ON (s.run_id, s.business_key) = (k.run_id, k.key)"
    assert query(postgres_url, f"SELECT count(*) FROM {joined}") == [(144,)]
