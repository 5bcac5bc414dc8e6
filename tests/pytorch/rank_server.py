"""A rank under torchrun that runs one script after another, each in a fork that has PyTorch loaded already.

`launching.Ranks` gives it its orders. Importing PyTorch takes far longer than a test's few steps.
"""

import gc
import itertools
import json
import os
import runpy
import sys
import time
from pathlib import Path

import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.pipelining  # noqa: F401

folder, rank = Path(sys.argv[1]), os.environ["RANK"]
# A collection in a fork, or its shutdown, would touch and so copy all that PyTorch has loaded.
gc.freeze()
for number in itertools.count():
    order = folder / f"{number}.json"
    while not order.exists():
        time.sleep(0.02)
    if os.fork() == 0:
        break
    status = folder / f"{number}.{rank}.partial"
    status.write_text(str(os.waitstatus_to_exitcode(os.wait()[1])))
    status.rename(status.with_suffix(".status"))

for stream, suffix in [(1, "out"), (2, "err")]:
    os.dup2(os.open(folder / f"{number}.{rank}.{suffix}", os.O_CREAT | os.O_WRONLY), stream)
port, *sys.argv = json.loads(order.read_text())
# The agent's store still has the keys of the script before.
os.environ |= {"MASTER_PORT": port, "TORCHELASTIC_USE_AGENT_STORE": "False"}
sys.path[0] = str(Path(sys.argv[0]).parent)
runpy.run_path(sys.argv[0], run_name="__main__")
sys.stdout.flush()
os._exit(0)
