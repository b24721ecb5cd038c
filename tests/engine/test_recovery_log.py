from ripstop import App
from ripstop.testing import crash_everywhere


def test_a_lost_worker_is_logged_once_with_its_step(caplog):
    app = App()

    @app.step
    def pay() -> None: ...

    @app.workflow
    async def bill(ctx):
        await ctx.step(pay)

    point = "just after pay#1 ran"
    assert crash_everywhere(app, bill, reset=lambda: None, check=lambda run: None, only=point)[point] == "in_doubt"
    (line,) = [message for message in caplog.messages if "went silent" in message]
    assert "step 'pay#1'" in line and "None" not in line
