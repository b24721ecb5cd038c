from collections import Counter

import pytest

from ripstop.journal.lifecycle.backlogs import Backlog, Line
from ripstop.runtime.turns import Turns


def line(tenant="a", priority="normal", stage="new"):
    return Line(Backlog("runs", "order", "0", "default", priority, stage), tenant)


def served(lines, turns, room, count):
    return sum((turns.share(dict.fromkeys(lines, 1000), room, 0) for _ in range(count // room)), Counter())


@pytest.mark.parametrize("room", [1, 7, 200])
@pytest.mark.parametrize(
    ("first", "second", "times"),
    [
        (line(), line("b"), 1),
        (line(priority="high"), line(), 20),
        (line(), line(priority="low"), 20),
        (line(stage="going"), line(), 100),
        (line(stage="going"), line(stage="child"), 100),
        (line(stage="child"), line(), 25),
        (line(stage="going"), line(stage="approved"), 1),
        (line(stage="going"), line("b"), 4),
        (line(priority="high"), line(stage="going"), 5),
    ],
)
def test_shares_do_not_depend_on_how_many_are_given_at_once(first, second, times, room):
    shares = served([first, second], Turns(), room, 4200)
    assert shares[second] == pytest.approx(4200 / (times + 1), abs=1)


def test_a_line_that_joins_late_is_served_next_and_gets_nothing_for_the_past():
    turns = Turns()
    served([line()], turns, 10, 1000)
    assert served([line(), line("b")], turns, 2, 2)[line("b")] == 1
    assert served([line(), line("b")], turns, 10, 100)[line("b")] == 50


def test_a_line_that_was_held_back_does_not_catch_up_at_the_cost_of_others():
    turns = Turns()
    served([line(stage="going"), line(), line("b")], turns, 10, 180)
    assert served([line(), line("b")], turns, 10, 20)[line("b")] >= 9


def test_room_that_a_short_line_cannot_use_goes_to_the_others():
    high, low = line(priority="high"), line(priority="low")
    assert Turns().share({low: 50, high: 2}, 10, 0) == {high: 2, low: 8}


def test_slow_runs_under_way_let_a_new_one_start_every_few_seconds():
    turns, lengths = Turns(), {line(stage="going"): 1, line(): 1}
    assert [second for second in range(12) if turns.share(lengths, 1, second)[line()]] == [5, 11]


@pytest.mark.parametrize("urgent", [line("z", priority="high"), line("z", stage="going")])
def test_what_is_urgent_waits_for_no_round_of_many_tenants(urgent):
    turns, tenants = Turns(), [line(str(number)) for number in range(30)]
    for _ in range(3):
        served(tenants, turns, 1, 7)
        assert served([*tenants, urgent], turns, 1, 2)[urgent] >= 1


def test_a_line_that_is_seen_only_now_and_then_keeps_what_it_has_waited():
    turns, going, new = Turns(), line(stage="going"), line()
    seen = [{going: 1, new: 1} if second % 3 == 0 else {going: 1} for second in range(15)]
    assert sum(turns.share(lengths, 1, second)[new] for second, lengths in enumerate(seen)) == 1


def test_each_tenant_gets_its_own_turn_every_few_seconds():
    turns, new = Turns(), [line(tenant) for tenant in "abcdefgh"]
    lengths = dict.fromkeys([*new, *(line(tenant, stage="going") for tenant in "abcdefgh")], 9)
    shares = sum((turns.share(lengths, 1, tick / 10) for tick in range(70)), Counter())
    assert [shares[each] for each in new] == [1] * 8
