"""Finds the `seamline` program."""

import os
import shutil
from pathlib import Path


def find_program() -> str:
    in_checkout = Path(__file__).resolve().parent.joinpath("..", "..", "..", "build", "bin", "seamline")
    for candidate in (os.environ.get("SEAMLINE"), "seamline", in_checkout):
        if candidate and (found := shutil.which(candidate)):
            return str(found)
    raise FileNotFoundError("the program `seamline` is not on the PATH. Set SEAMLINE to where it is.")
