"""How time and memory grow from Llama-3-70B to ten times its blocks: `./dev bench scale`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import PROGRAM, seamline
from long_models import write_long_model

FACTOR = 10
# Caches serve a small graph better, so linear work takes somewhat more than its share.
MOST_GROWTH = 1.5
ROWS = {
    "open": ("Open", "ms"),
    "estimate": ("Estimate, with every block checkpointed", "ms"),
    "layout": ("Lay out, with every module open", "ms"),
    "peak_mib": ("Most memory", "MiB"),
}


def measured(model, folder):
    """The least of five runs."""
    plan = folder / "plan.json"
    flags = ["--devices", "8xh100-80gb", "--microbatches", 64, "--checkpoint", "layers.*"]
    seamline("plan", model, "-o", plan, *flags)
    command = [Path(PROGRAM).with_name("bench-window"), "phases", plan]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(5)]
    return {key: min(run[key] for run in runs) for key in runs[0]}


def main(folder):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    seamline("trace", "sample:llama-3-70b", "-o", folder / "70b.pt2")
    small = measured(folder / "70b.pt2", folder)
    large = measured(write_long_model(folder / "70b.pt2", folder / "long.pt2", 63_000), folder)
    growth = large["nodes"] / small["nodes"]
    assert growth >= FACTOR
    print("| | Llama-3-70B | Longer | Ratio |\n|---|---|---|---|")
    print(f"| Nodes | {small['nodes']:,} | {large['nodes']:,} | {growth:.1f} |")
    for key, (title, unit) in ROWS.items():
        before, after = small[key], large[key]
        print(f"| {title} | {before:,.0f} {unit} | {after:,.0f} {unit} | {after / before:.1f} |")
    return 0 if all(large[key] / small[key] <= MOST_GROWTH * growth for key in ROWS) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
