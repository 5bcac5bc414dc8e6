"""Whatever happens to a save, the previous plan stays whole."""

import ctypes
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PROGRAM, report, seamline


@pytest.fixture
def plan(tmp_path):
    path = tmp_path / "plan.json"
    seamline("plan", "sample:gpt-small", "-o", path, "--split", "h.3")
    previous = path.read_bytes()
    yield path
    assert path.read_bytes() == previous
    assert len(report("estimate", path)["stages"]) == 2


def save_again(plan, status, before):
    return seamline("plan", "sample:gpt-small", "-o", plan, status=status, preexec_fn=before).stderr


@pytest.mark.parametrize("written", [0, 100])
def test_a_kill_during_the_save(plan, written):
    def kill_once_so_much_is_written():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (written, written))

    save_again(plan, -signal.SIGXFSZ, kill_once_so_much_is_written)
    assert [file.stat().st_size for file in plan.parent.glob(".seamline-*")] == [written]


def test_a_disk_that_fills(plan):
    def fail_writes_past_100_bytes():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert "Any earlier version is unchanged" in save_again(plan, 1, fail_writes_past_100_bytes)
    assert list(plan.parent.iterdir()) == [plan]


def test_a_read_only_folder(plan):
    def obey_permissions():
        drop_capability, override_permissions = 24, 1
        if os.geteuid() == 0:
            ctypes.CDLL(None).prctl(drop_capability, override_permissions, 0, 0, 0)

    plan.parent.chmod(0o555)
    try:
        assert "cannot be written (Permission denied)" in save_again(plan, 2, obey_permissions)
    finally:
        plan.parent.chmod(0o755)


def test_output_to_a_full_disk_is_a_failure(plan):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([PROGRAM, "estimate", plan], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_newer_plan_is_refused_and_kept(plan, encoding):
    newer = plan.with_name("newer.json")
    newer.write_text(json.dumps(json.loads(plan.read_text()) | {"version": 2, "new": 1}), encoding)
    previous = newer.read_bytes()
    for command in (["estimate", newer], ["update", plan, "-o", newer], ["update", newer, "-o", newer]):
        assert "a plan of format 2" in seamline(*command, status=2).stderr
    assert newer.read_bytes() == previous
