"""The speed benchmark's arithmetic and seeding. No test here is timed."""

import pytest

from benchmarks.speed import flows, seeding, tables
from benchmarks.speed.report import BEGIN, END, between_markers
from benchmarks.speed.results import Results
from ripstop import App
from tests.support import quick_schema


def results(workload, measure, **by_peer):
    samples = {peer: [{measure: value, "noise_cores": 0} for value in values] for peer, values in by_peer.items()}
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
