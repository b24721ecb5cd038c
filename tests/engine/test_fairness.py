import pytest


@pytest.mark.parametrize("broker", [None, "redis_url"])
def test_a_long_run_cannot_starve_a_short_one_of_the_only_slot(new_app, request, broker):
    app, short_is_done = new_app(broker_url=broker and request.getfixturevalue(broker)), []

    @app.step
    def keep_going() -> bool:
        return not short_is_done

    @app.workflow
    async def long(ctx):
        while await ctx.step(keep_going):
            pass

    @app.workflow
    async def short(ctx):
        return "served"

    with app.worker(concurrency=1):
        endless = app.client().start(long)
        short_is_done.append(app.client().start(short).result(30))
        assert endless.wait(30) == "succeeded"
    assert short_is_done == ["served"]
