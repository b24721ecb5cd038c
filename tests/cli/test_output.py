from types import SimpleNamespace

import pytest

from ripstop.cli import output


@pytest.mark.parametrize(
    ("speak", "stream", "line"),
    [(output.say, "stdout", "ready\n"), (output.tell, "stderr", "ready\n"), (output.print_json, "stdout", '"ready"\n')],
)
def test_a_line_is_one_write_so_that_no_log_record_lands_inside_it(monkeypatch, speak, stream, line):
    writes = []
    monkeypatch.setattr(f"sys.{stream}", SimpleNamespace(write=writes.append, flush=lambda: None))
    speak("ready")
    assert [text for text in writes if text] == [line]
