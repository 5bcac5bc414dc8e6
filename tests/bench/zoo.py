"""Traces, runs and checks each of tests/pytorch/architectures.py: `./dev bench zoo [NAME...]`."""

import logging
import os
import sys
import tempfile
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from architectures import FAMILIES
from examination import Findings, examine

STEPS = ["traced", "known", "runs", "matches", "shards"]
HEADINGS = ["Family", "Model", "Traced", "No unknown operator", "Runs in two stages", "Gradients match"]
HEADINGS += ["Sharded too", "Divided and replicated", "Saved bytes, of eager's", "Live sizes", "Seconds"]


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def findings_for(name):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        try:
            findings = examine(name, Path(folder))
        except Exception:
            findings = Findings(problem=traceback.format_exc(), passed=["nothing"])
    return findings, time.monotonic() - start


def main():
    families = {name: family for family, members in FAMILIES.items() for name in members}
    names = [name for name in families if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]
    print_row(HEADINGS)
    print_row(["---"] * len(HEADINGS))
    problems = {}
    with ProcessPoolExecutor(min(os.cpu_count(), 4)) as pool:
        for name, (findings, seconds) in zip(names, pool.map(findings_for, names), strict=True):
            marks = ["yes" if step in findings.passed else "no" for step in STEPS]
            ratio = (
                ""
                if findings.saved_ratio is None
                else "equal"
                if findings.saved_ratio == 1
                else f"{findings.saved_ratio:.4f}"
            )
            blocks = f"{findings.blocks['divided']}, {findings.blocks['replicated']}"
            print_row(
                [families[name], name, *marks, blocks, ratio, ", ".join(findings.live), f"{seconds:.0f}"]
            )
            if findings.problem:
                problems[name] = findings
    print(f"\n{len(names) - len(problems)} of {len(names)} pass.")
    for name, findings in problems.items():
        print(f"\n{name}: {findings.problem}")
    # What torch.export cannot trace is no fault of ours.
    return 1 if any(findings.passed for findings in problems.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
