"""For the scripts that run inside a framework's environment. Their first argument is the export's folder."""

import json
import os
import runpy
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
RANK = int(os.environ["RANK"])


def exported(name):
    return runpy.run_path(str(FOLDER / name))


def tell(**facts):
    (FOLDER / f"rank-{RANK}.json").write_text(json.dumps(facts))
