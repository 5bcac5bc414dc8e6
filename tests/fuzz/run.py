"""Runs libFuzzer on each parser. What it learns stays in build/fuzz/corpus for the next run."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import SEEDS, write_seeds

BUILD = Path(__file__).parents[2] / "build" / "fuzz"
# Short stacks for allocations make the search faster.
SANITIZERS = {"ASAN_OPTIONS": "malloc_context_size=2", "UBSAN_OPTIONS": "print_stacktrace=1"}


def fuzz(target, seconds):
    corpus, faults, log = BUILD / "corpus" / target, BUILD / "faults" / target, BUILD / f"{target}.log"
    if not corpus.exists():
        write_seeds(target, corpus)
    faults.mkdir(parents=True, exist_ok=True)
    found = Path(__file__).with_name("found") / target
    command = [BUILD / "bin" / "fuzz", corpus, *([found] if found.exists() else [])]
    command += [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-print_final_stats=1"]
    with log.open("w") as output:
        status = subprocess.run(
            [*command, f"-artifact_prefix={faults}/"],
            env=os.environ | SANITIZERS | {"FUZZ_TARGET": target},
            stderr=output,
        ).returncode
    inputs = re.search(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    outcome = "no fault" if status == 0 else f"a fault, see {log}"
    print(f"{target}: {int(inputs[1]) if inputs else 0:,} inputs, {outcome}", flush=True)
    return status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", choices=list(SEEDS), help="default: all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda target: fuzz(target, options.seconds), options.targets or SEEDS))
    sys.exit(0 if all(passed) else 1)
