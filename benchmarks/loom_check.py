"""How the cost of `ripstop check` grows with a script. It gives CPU time, which a busy machine disturbs least.

From the repository's root: python -m benchmarks.loom_check
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SIZES = (2_000, 8_000, 16_000)
REPEATS = 3

_AGENT = 'agent A{n} {{ model: "gpt-4o" output_schema: {{ verdict: enum["YES", "NO"], why: string }} }}\n'
_STEPS = """  delegate "Review {{topic}}" to A{n} -> review{n} retry 1 on_failure {{
    halt "No review: {{_error}}"
  }}
  alt (review{n}.verdict == "NO") {{
    loop until (answer{n} == "yes") max 3 {{
      human_prompt "Go on? {{review{n}.why}}" -> answer{n}
    }}
  }}
  note "{{review{n}.why}}"
"""


def sound(lines: int) -> str:
    """An agent and two variables for every ten lines, in one workflow."""
    numbers = range(lines // 10)
    agents, steps = ("".join(part.format(n=n) for n in numbers) for part in (_AGENT, _STEPS))
    return f"{agents}workflow Main(topic) {{\n{steps}}}\n"


def with_a_tool(lines: int) -> str:
    return 'tool Api { use: http base_url: "https://example.com" }\n' + sound(lines)


def misspelt(lines: int) -> str:
    return sound(lines).replace("to A", "to B").replace('"{review', '"{reviw')


def cpu_seconds(path: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-m", "ripstop", "check", str(path)], capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.stderr or "[limit]" in done.stdout:
        raise SystemExit(done.stderr or done.stdout)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    makers: list[Callable[[int], str]] = [sound, with_a_tool, misspelt]
    print("script", *(f"{size:,} lines" for size in SIZES), sep="\t")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "main.loom")
        for make in makers:
            times = []
            for size in SIZES:
                path.write_text(make(size))
                times.append(statistics.median(cpu_seconds(path) for _ in range(REPEATS)))
            print(make.__name__, *(f"{time:.2f} s" for time in times), sep="\t")


if __name__ == "__main__":
    main()
