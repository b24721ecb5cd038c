"""Replace this folder with your own workflows. This example checks a new deployment, and has no effect."""

from ripstop import App, Approval, Context

app = App()


@app.step(effect="read", approval=Approval(role="manager"))
def greet(name: str) -> str:
    return f"Hello, {name}"


@app.workflow
async def hello(ctx: Context, name: str = "world") -> str:
    return await ctx.step(greet, name)
