"""How fast the window opens, pans, zooms, drags and expands, beside Graphviz alone: `./dev bench window`."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from harness import PROGRAM, seamline
from long_models import MODEL, names_in, write_long_model

DOT_SECONDS = 20
PIPELINE = ["--devices", "8xh100-80gb", "--microbatches", 64]
missed = []


def print_row(title, figure, goal=None, unit="ms"):
    if goal is not None and figure >= goal:
        missed.append(title)
    cells = [title, f"{figure:.3g} {unit}", f"{goal} {unit}" if goal else "", "missed" * (title in missed)]
    print("| " + " | ".join(cells) + " |", flush=True)


def seconds_to_screen(reference):
    """From starting the process until it has painted the graph."""
    start = time.perf_counter()
    environment = os.environ | {
        "QT_LOGGING_RULES": "seamline.milestones.debug=true",
        "QT_FORCE_STDERR_LOGGING": "1",
    }
    with subprocess.Popen([PROGRAM, reference], stderr=subprocess.PIPE, text=True, env=environment) as window:
        assert any("The graph is on screen" in line for line in window.stderr)
        seconds = time.perf_counter() - start
        window.kill()
    return seconds


def timed(kind, file):
    return json.loads(subprocess.check_output([Path(PROGRAM).with_name("bench-window"), kind, file]))


def work_on(title, model, folder, seconds, *flags):
    print_row(
        f"{title}: on screen", statistics.median(seconds_to_screen(model) for _ in range(5)), seconds, "s"
    )
    plan = folder / "plan.json"
    seamline("plan", model, "-o", plan, *PIPELINE, *flags)
    times = timed("gestures", plan)
    print(f"| {title}: nodes | {times['nodes']} | | |")
    for view in ("blocks", "expanded"):
        for gesture in ("pan", "zoom", "drag"):
            slow = statistics.quantiles(times[view][gesture], n=20)[-1]
            print_row(f"{title}, {view}: 95 % of frames in a {gesture}", slow, 16)
        print_row(f"{title}, {view}: estimates in 150 frames of that drag", times[view]["estimates"], unit="")
    print_row(f"{title}: expanding all", times["expand_all"])
    print_row(f"{title}: most memory", times["peak_kib"] / 2**20, 1, "GiB")


def dot_seconds(model):
    with zipfile.ZipFile(model) as archive:
        [name] = (name for name in archive.namelist() if name.endswith(MODEL))
        nodes = json.loads(archive.read(name))["graph_module"]["graph"]["nodes"]
    makers = {name: index for index, node in enumerate(nodes) for name in names_in(node["outputs"])}
    used = [names_in([argument["arg"] for argument in node["inputs"]]) for node in nodes]
    edges = [
        f"{makers[name]} -> {index}" for index, names in enumerate(used) for name in names & makers.keys()
    ]
    start = time.perf_counter()
    try:
        text = "digraph { " + "; ".join(edges) + " }"
        subprocess.run(
            ["dot", "-Tplain"], input=text, text=True, capture_output=True, timeout=DOT_SECONDS, check=True
        )
    except subprocess.TimeoutExpired:
        return None
    return time.perf_counter() - start


def main(folder):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    os.environ["XDG_CONFIG_HOME"] = str(folder)
    files = {
        name: folder / f"{re.sub(r'.*:', '', name)}.pt2"
        for name in ("sample:llama-3-70b", "sample:llama-3-8b", "torchvision:densenet121")
    }
    for name, file in files.items():
        seamline("trace", name, "-o", file)
    large, small, densenet = files.values()

    print("| | Result | Goal | |\n|---|---|---|---|")
    work_on("Llama-3-70B", "sample:llama-3-70b", folder, 1, "--checkpoint", "layers.*")
    work_on("100,000 nodes", write_long_model(small, folder / "long.pt2", 108_000), folder, 3)
    print_row("DenseNet-121: the slowest module to expand", max(timed("expansions", densenet)["expand"]), 300)
    flat = write_long_model(small, folder / "flat.pt2", 5500, is_flat=True)
    print_row("A flat scope of 5,000 nodes: expanding it", max(timed("expansions", flat)["expand"]), 300)
    peer = dot_seconds(large)
    print(f"| `dot` on the whole Llama-3-70B | {f'{peer:.3g} s' if peer else f'over {DOT_SECONDS} s'} | | |")
    return 1 if missed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
