"""The tasks of doctor.loom. Run its worker on the machine that is to be examined.

ripstop run ripstop_workflows.loom.doctor --input complaint="The sound has stopped"
"""

import hashlib
import re
import subprocess
from pathlib import Path

from ripstop import App, NotDone

app = App()

FIXES = Path("fixes")
# A fix may hold these lines and no others. A list of forbidden words could always be got around.
ALLOWED = (
    "systemctl --user restart NAME",
    "systemctl --user reset-failed",
    "powerprofilesctl set NAME",
    "resolvectl flush-caches",
    "nmcli radio wifi on",
)
_ALLOWED_LINE = re.compile("|".join(re.escape(each).replace("NAME", r"\w[\w@.-]*") for each in ALLOWED), re.ASCII)


@app.step(effect="read")
def allowed_commands() -> list[str]:
    return list(ALLOWED)


@app.step(effect="read")
def review_fix(commands: str) -> dict[str, str]:
    """Give the checksum of a fix whose every line is allowed."""
    for line in commands.strip("\n").split("\n"):
        if not _ALLOWED_LINE.fullmatch(line):
            return {"outcome": "refused", "reason": f"{line!r:.200} is not an allowed command."}
    return {"sha256": _checksum(commands.encode())}


@app.step(effect="idempotent")
def save_fix(commands: str, sha256: str) -> dict[str, str]:
    """Write a fix to a file named after its checksum."""
    if review_fix(commands).get("sha256") != sha256:
        raise NotDone("This is not the fix that passed the review.")
    FIXES.mkdir(exist_ok=True)
    (path := FIXES / f"{sha256}.sh").write_bytes(commands.encode())
    return {"path": str(path.absolute())}


@app.step(timeout="3m")
def run_fix(sha256: str) -> dict[str, str]:
    """Run the saved fix, if it is still the one that was approved."""
    try:
        content = (FIXES / f"{sha256}.sh").read_bytes()
    except OSError as error:
        raise NotDone(f"The fix cannot be read: {error.strerror}.") from None
    if _checksum(content) != sha256:
        return {"outcome": "changed", "reason": "its file has changed since it was approved, so it was not run."}
    # The shell gets the bytes that were checked, and not the path, whose file could change again.
    ended = subprocess.run(["sh", "-ec", content], stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    return {"outcome": "failed", "reason": ended.stderr.decode(errors="replace")[-2000:]} if ended.returncode else {}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


app.load(Path(__file__).with_suffix(".loom"))
