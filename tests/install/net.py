"""A user's model. As a script, it tries the Python package: `net.py PREFIX [PROGRAM]`."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn


def build():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8)), (torch.ones(4, 8),)


def try_package(prefix, program=None):
    import seamline

    assert Path(seamline.__file__).resolve().is_relative_to(Path(prefix).resolve())
    assert callable(seamline.apply)
    model, inputs = build()
    seamline.save(model, inputs, "saved.pt2")
    assert torch.equal(torch.export.load("saved.pt2").module()(*inputs), model(*inputs))
    if program:
        from seamline._program import find_program

        assert Path(find_program()).samefile(program)
        totals = json.loads(subprocess.check_output([program, "inspect", "saved.pt2", "--json"]))["totals"]
        assert totals["parameters"] == 8 * 16 + 16 + 16 * 8 + 8


if __name__ == "__main__":
    try_package(*sys.argv[1:])
