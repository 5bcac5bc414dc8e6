"""Finds the `seamline` program."""

import os
import shutil
import sys
from pathlib import Path


def find_program() -> str:
    in_checkout = Path(__file__).resolve().parent.joinpath("..", "..", "..", "build", "bin", "seamline")
    beside_python = Path(sys.executable).with_name("seamline")
    for candidate in (os.environ.get("SEAMLINE"), "seamline", beside_python, in_checkout):
        if candidate and (found := shutil.which(candidate)):
            return str(found)
    raise FileNotFoundError("the program `seamline` is not on the PATH. Set SEAMLINE to where it is.")
