"""An app for worker processes, whose runs note when they begin and finish with no help from the journal."""

import time
from pathlib import Path

from ripstop import App, current_step

app = App()


@app.step(effect="idempotent")
def note(account: str, what: str) -> None:
    with Path("notes").open("a") as notes:
        notes.write(f"{account} {current_step().run} {what}\n")
    while what == "began" and Path(f"hold-{current_step().run}").exists():
        time.sleep(0.01)


@app.workflow(concurrency=1, concurrency_key="{account}")
async def post(ctx, account: str) -> None:
    await ctx.step(note, account, "began")
    await ctx.sleep(0.01)
    await ctx.step(note, account, "finished")


@app.workflow
async def through_child(ctx, account: str) -> None:
    await ctx.child(post, {"account": account})
