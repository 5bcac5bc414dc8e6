"""Runs an exported train.py under PyTorch's profiler, and writes each rank's peak of tensor memory."""

import os
import runpy
import sys
from itertools import accumulate
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

sys.argv.pop(0)
script = Path(sys.argv[0])
sys.path.insert(0, str(script.parent))
with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
    runpy.run_path(str(script), run_name="__main__")
events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
script.with_name(f"peak-{os.environ['RANK']}").write_text(str(max(accumulate(changes))))
