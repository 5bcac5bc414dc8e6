"""Seeded plans that cut, checkpoint and offload at any node."""

import subprocess

from harness import PROGRAM, repeated

STAGES_PER_DEVICE = {
    "gpipe": 1,
    "1f1b": 1,
    "zb-h1": 1,
    "interleaved": 2,
    "looped-bfs": 2,
    "zbv": 2,
    "dualpipev": 2,
}


def ranges(random, nodes, most, may_nest):
    """Up to `most` side by side, and sometimes one more inside the first."""
    ends = sorted(random.sample(range(len(nodes)), min(2 * random.randint(0, most), len(nodes) // 2 * 2)))
    spans = list(zip(ends[::2], ends[1::2], strict=True))
    if spans and may_nest and random.random() < 0.3:
        spans.append(sorted(random.randint(*spans[0]) for _ in range(2)))
    return [f"%{nodes[first]}..%{nodes[last]}" for first, last in spans]


def draw_pipeline(random, nodes, devices, most_stages):
    schedule = random.choice(list(STAGES_PER_DEVICE))
    stages = min(random.choice([1, 2, 2, *range(2, most_stages + 1)]), len(nodes))
    if STAGES_PER_DEVICE[schedule] == 2:
        stages = min(stages + random.randint(1, 2), len(nodes))
    used = -(-stages // STAGES_PER_DEVICE[schedule])
    flags = ["--schedule", schedule, "--devices", ",".join(devices[i % len(devices)] for i in range(used))]
    return flags + repeated("--split", [f"%{node}" for node in random.sample(nodes[1:], stages - 1)])


def draw_training(random, nodes, devices, most_stages):
    """Only what leaves the results as they are."""
    flags = draw_pipeline(random, nodes, devices, most_stages)
    flags += repeated("--checkpoint", ranges(random, nodes, 3, may_nest=True))
    return flags + repeated("--offload", ranges(random, nodes, random.choice([0, 3]), may_nest=False))


def draw(random, nodes, devices):
    flags = ["--microbatches", str(random.randint(1, 5))]
    if random.random() < 0.2:
        flags += ["--precision", random.choice(["bf16", "bf16-mixed", "bf16-autocast"])]
    if random.random() < 0.1:
        return [*flags, *draw_pipeline(random, nodes, devices, 4), "--inference"]
    flags += ["--optimizer", random.choice(["adamw", "sgd"]), *random.choice([[], [], ["--clip-norm", "1"]])]
    return flags + draw_training(random, nodes, devices, 4)


def write_random_plan(random, model, nodes, plan, devices, *common_flags):
    """Returns the flags. It draws again where a cut would separate the uses of a buffer."""
    while True:
        flags = [*common_flags, *draw(random, nodes, devices)]
        result = subprocess.run([PROGRAM, "plan", model, "-o", plan, *flags], capture_output=True, text=True)
        if "would each have their own copy" not in result.stderr:
            assert result.returncode == 0, result.stderr
            return flags
