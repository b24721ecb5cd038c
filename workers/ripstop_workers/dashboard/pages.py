"""What ripstop adds to Flower's pages: a run is looked up when it is asked for, and a warning says what is unknown."""

import re
from pathlib import Path
from typing import Any

from flower.api.tasks import ListTasks, TaskInfo
from flower.app import Flower, rewrite_handler
from flower.views import BaseHandler
from flower.views.tasks import TasksDataTable, TaskView
from prometheus_client import Gauge
from tornado import template, web
from tornado.ioloop import PeriodicCallback

from ripstop_workers import events
from ripstop_workers.dashboard.listener import Listener
from ripstop_workers.dashboard.mirror import Mirror

_JOURNAL_READABLE = Gauge("flower_journal_readable", "Whether Flower can correct its rows from the journal")
_NO_JOURNAL = "Flower cannot read the journal. Its log has any error."
_SEARCH_FOR_RUN = re.compile(r'(?:kwargs:run=)?"?([^"\0]{1,200})"?')
_WARNING = """
<div id="ripstop-warning" class="alert alert-warning m-3" role="alert"
     {% if not handler.application.warning() %}hidden{% end %}>{{ handler.application.warning() }}</div>
<script>
  setInterval(async () => {
    const box = document.getElementById("ripstop-warning");
    box.textContent = await fetch(location.origin + "{{ reverse_url('warning') }}")
      .then(answer => answer.json()).then(answer => answer.warning)
      .catch(() => "Flower does not answer, so this page may be out of date.");
    box.hidden = !box.textContent;
  }, 3000);
</script>"""


class Dashboard(Flower):  # type: ignore[misc]
    def __init__(self, listener: Listener, mirror: Mirror, **options: Any) -> None:
        super().__init__(events=listener, template_loader=_Templates(options["template_path"]), **options)
        self.listener, self.mirror = listener, mirror
        handlers = [
            (r"/task/(.+)", _TaskView),
            (r"/api/task/info/(.*)", _TaskInfo),
            (r"/tasks/datatable", _TasksDataTable),
            (r"/api/tasks", _ListTasks),
            web.url(r"/warning", _Warning, name="warning"),
        ]
        prefix = self.options.url_prefix
        self.add_handlers(r".*", [rewrite_handler(each, prefix) if prefix else each for each in handlers])

    def start(self) -> None:
        _JOURNAL_READABLE.set_function(lambda: not self.mirror.is_cut_off)
        self.io_loop.add_callback(self.mirror.start)
        self.io_loop.add_callback(PeriodicCallback(self.listener.retire_silent_workers, 1000).start)
        super().start()

    def request_stop(self) -> None:
        """From any thread, or a signal's handler. `start` then returns."""
        self.io_loop.asyncio_loop.call_soon_threadsafe(self.io_loop.add_callback, self._stop)

    async def _stop(self) -> None:
        await self.mirror.stop()
        self.stop()

    def warning(self) -> str:
        warnings = []
        if self.mirror.is_cut_off:
            warnings.append(f"{_NO_JOURNAL} Rows come from events alone, so they may be wrong or missing.")
        if self.listener.is_cut_off:
            warnings.append("Flower cannot hear the broker, so workers that it shows as offline may be at work.")
        if self.mirror.lacks_heard_run:
            warnings.append(
                "Flower heard of a run that its journal lacks, and does not list such runs. Unless it was just pruned "
                "or erased, set Flower's RIPSTOP_DATABASE_URL to that of the workers."
            )
        if apps := ", ".join(sorted(self.mirror.other_apps)):
            warnings.append(f"Flower's journal lacks these apps, so their rows come from events alone: {apps}.")
        return " ".join(warnings)


class _Templates(template.Loader):
    def _create_template(self, name: str) -> template.Template:
        """The bar is at the top of every page."""
        if name != "navbar.html":
            return super()._create_template(name)
        return template.Template(Path(self.root, name).read_text("utf-8") + _WARNING, name=name, loader=self)


class _Warning(BaseHandler):  # type: ignore[misc]
    @web.authenticated
    def get(self) -> None:
        self.write({"warning": self.application.warning()})


class _OfOneRow(web.RequestHandler):
    application: Dashboard

    async def prepare(self) -> None:
        super().prepare()
        if self.current_user and (name := events.run_of(id := self.path_args[0])):
            is_known = await self.application.mirror.look_up(name.run, name.app, events.step_of(id))
            if self.application.listener.rows.get(id) is None:
                if not is_known:
                    raise web.HTTPError(503, f"{_NO_JOURNAL} Try again when it can.")
                raise web.HTTPError(404, "The journal has no such run or step. It may have been pruned or erased.")


class _OfSearch(web.RequestHandler):
    application: Dashboard

    async def prepare(self) -> None:
        super().prepare()
        if self.current_user:
            words = [word for name in ("search", "search[value]") for word in self.get_arguments(name)]
            if words and (found := _SEARCH_FOR_RUN.fullmatch(words[0])):
                await self.application.mirror.look_up(found[1])


class _TaskView(_OfOneRow, TaskView): ...  # type: ignore[misc]


class _TaskInfo(_OfOneRow, TaskInfo): ...  # type: ignore[misc]


class _TasksDataTable(_OfSearch, TasksDataTable): ...  # type: ignore[misc]


class _ListTasks(_OfSearch, ListTasks): ...  # type: ignore[misc]
