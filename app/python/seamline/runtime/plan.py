"""Reads the `stages.py` of an export."""

import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

FORMAT = 1

Sizes = Mapping[str, int]
Shape = Callable[[Sizes], Sequence[int]]


class PlanError(ValueError):
    """The plan does not suit this model, batch, file or group of processes."""


@dataclass(frozen=True)
class Size:
    """A dimension of an input that may change from one micro-batch to the next."""

    input: str
    dim: int
    planned: int
    least: int = 1
    most: int | None = None


@dataclass(frozen=True)
class Input:
    dtype: torch.dtype
    shape: Shape
    limit: int | None = None  # The table or number of classes that it indexes.


@dataclass(frozen=True)
class State:
    """A parameter, buffer or constant."""

    kind: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    order: tuple[int, ...] = ()  # Of its dimensions in memory, if it is not contiguous.
    aliases: tuple[str, ...] = ()  # The further names of a tied weight.
    trained: bool = False
    persistent: bool = True
    written: bool = False


@dataclass(frozen=True)
class Crossing:
    """A tensor that one stage hands to the next."""

    name: str
    dtype: torch.dtype
    shape: Shape
    gradient: bool = False
    order: tuple[int, ...] = ()
    broadcast: tuple[int, ...] = ()  # The dimensions along which it only repeats itself.


@dataclass(frozen=True)
class StagePlan:
    forward: Callable[..., list[torch.Tensor]]
    rank: int
    feeds: tuple[str, ...]
    receives: tuple[Crossing, ...]
    state: tuple[str, ...]


class Plan:
    def __init__(self, folder: Path) -> None:
        if not (folder / "stages.py").is_file():
            raise PlanError(f"{folder} has no stages.py. Write one with `seamline export --to pytorch`.")
        source = runpy.run_path(str(folder / "stages.py"))
        if source.get("FORMAT") != FORMAT:
            raise PlanError(f"{folder} was exported by a newer Seamline. Update the package.")
        self.folder = folder
        settings: dict[str, Any] = source["SETTINGS"]
        self.devices: list[str] = settings["devices"]
        self.microbatches: int = settings["microbatches"]
        self.precision: str = settings["precision"]
        self.trains: bool = settings["trains"]
        self.loss: str = settings["loss"]
        self.target: str | None = settings["target"]
        self.optimizer: str = settings["optimizer"]
        self.learning_rate: float = settings["learning_rate"]
        self.clip_norm: float | None = settings["clip_norm"]

        self.sizes = {name: Size(**fields) for name, fields in source["SIZES"].items()}
        self.conditions: list[tuple[Callable[[Sizes], bool], str]] = source["CONDITIONS"]
        self.inputs = {name: Input(**fields) for name, fields in source["INPUTS"].items()}
        self.state = {name: State(**fields) for name, fields in source["STATE"].items()}
        self.stages = [
            StagePlan(**stage | {"receives": tuple(Crossing(**fields) for fields in stage["receives"])})
            for stage in source["STAGES"]
        ]
        # For `seamline.apply`: each region as (its name, its modules, whether one module is all of it).
        self.checkpoints: list[tuple[str, list[str], bool]] = source["CHECKPOINTS"]
        self.offloads: list[tuple[str, list[str], bool]] = source["OFFLOADS"]
        self.operators: list[tuple[str, tuple[int, ...], tuple[float, ...], int]] = source["OPERATORS"]

    @property
    def planned_sizes(self) -> Sizes:
        return {name: size.planned for name, size in self.sizes.items()}

    def holders(self) -> dict[str, list[int]]:
        """The ranks that have a copy of each tensor of the state, ascending."""
        ranks: dict[str, set[int]] = {name: set() for name in self.state}
        for stage in self.stages:
            for name in stage.state:
                ranks[name].add(stage.rank)
        return {name: sorted(holders) for name, holders in ranks.items()}

    def state_of(self, rank: int) -> list[str]:
        return [name for name, holders in self.holders().items() if rank in holders]
