"""Reads one tensor at a time, so that a rank touches only its own."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import torch
from torch import Tensor, nn

from .files import open_tensors
from .layout import empty_in_order
from .mesh import Mesh
from .plan import PEFT_PREFIX, PEFT_WEIGHTS, Plan, PlanError, State

# Mixtral's files name an expert's matrices so.
_EXPERT_PARTS: dict[str, list[tuple[str, ...]]] = {
    "gate_up_proj": [("gate_proj", "up_proj"), ("w1", "w3")],
    "down_proj": [("down_proj",), ("w2",)],
}


class Shards:
    """A safetensors file, or a folder of them as Hugging Face saves it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files = [open_tensors(file) for file in _files_in(path)]
        self._files: dict[str, Any] = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        # A base model's file lacks the prefix that a model with a head gives it, or the other way round.
        self._prefixed: dict[str, list[str]] = {}
        for name in self._files:
            self._prefixed.setdefault(name.partition(".")[2], []).append(name)

    def sources_of(self, name: str, wanted: State) -> list[list[str]]:
        """The tensors to stack, each as those to concatenate. Most are one of one. Empty if it is missing."""
        for loosely in (False, True):
            for spelling in (s for alias in (name, *wanted.aliases) for s in _spellings(alias)):
                if found := self._find(spelling, loosely):
                    return [[found]]
                holder, _, leaf = spelling.rpartition(".")
                for parts in _EXPERT_PARTS.get(leaf, []) if len(wanted.shape) == 3 else []:
                    experts = [
                        [self._find(f"{holder}.{index}.{part}.weight", loosely) for part in parts]
                        for index in range(wanted.shape[0])
                    ]
                    if all(map(all, experts)):
                        return experts
        return []

    def shape_of(self, sources: list[list[str]], wanted: State) -> tuple[int, ...]:
        shapes = [self._files[name].get_slice(name).get_shape() for name in sources[0]]
        if len(sources) == len(shapes) == 1 and len(shapes[0]) == len(wanted.shape):
            return tuple(shapes[0])
        return (len(sources), sum(shape[0] for shape in shapes), *shapes[0][1:]) if shapes[0] else ()

    def read(self, sources: list[list[str]], wanted: State) -> Tensor:
        tensors = [[self._files[name].get_tensor(name) for name in parts] for parts in sources]
        if len(tensors) == len(tensors[0]) == 1:
            only: Tensor = tensors[0][0]
            return only.reshape(wanted.shape)
        return torch.stack([torch.cat(parts) for parts in tensors])

    def _find(self, name: str, loosely: bool) -> str:
        if not loosely:
            return name if name in self._files else ""
        # A head's bare `weight` is not the base model's.
        if (shorter := name.partition(".")[2]) in self._files and "." in shorter:
            return shorter
        longer = self._prefixed.get(name, [])
        return longer[0] if len(longer) == 1 else ""


class Weights:
    """The user's files, then those of the export, and seeded values for what neither has."""

    def __init__(
        self, plan: Plan, given: Path | None, allows_missing: bool, seed: int, adapters: Path | None = None
    ) -> None:
        self._plan = plan
        self._seed = seed
        self._sources: dict[str, tuple[Shards, list[list[str]]]] = {}
        own = Shards(plan.folder / "weights.safetensors")
        users = Shards(given) if given else None
        missing = []
        model_state = {name: wanted for name, wanted in plan.state.items() if not wanted.is_derived}
        start = (adapters or plan.folder) / PEFT_WEIGHTS
        peft = (
            Shards(start)
            if adapters or (plan.starts_from_adapters and not _has_adapters(plan, users))
            else None
        )
        for name, wanted in model_state.items():
            if wanted.adapter and peft:
                if not (sources := peft.sources_of(PEFT_PREFIX + name, wanted)):
                    raise PlanError(f"{start} has no adapter '{name}'.")
                self._sources[name] = peft, sources
                continue
            is_users = wanted.persistent and wanted.kind != "constant"
            if users and is_users and (sources := users.sources_of(name, wanted)):
                self._sources[name] = users, sources
            elif own.sources_of(name, wanted) == [[name]]:
                self._sources[name] = own, [[name]]
            if (
                users
                and wanted.kind == "parameter"
                and not wanted.adapter
                and self._sources.get(name, [None])[0] is not users
            ):
                missing.append(name)
        for name, (shards, sources) in self._sources.items():
            if (shape := shards.shape_of(sources, plan.state[name])) != plan.state[name].shape:
                raise PlanError(
                    f"{shards.path}: '{sources[0][0]}' is {list(shape)}, and the plan's model has "
                    f"{list(plan.state[name].shape)}."
                )
        if missing and not allows_missing:
            raise PlanError(
                f"{given} lacks {len(missing)} of the model's parameters, such as '{missing[0]}'. "
                "If those are meant to start untrained, add --allow-missing."
            )
        self.random = [
            n
            for n, s in model_state.items()
            if s.kind == "parameter" and not s.adapter and n not in self._sources
        ]

    def read(self, name: str) -> Tensor:
        """In host memory, and in the type of its file."""
        wanted = self._plan.state[name]
        if wanted.is_derived:
            return derived(self._plan, name, self.read)
        if name in self._sources:
            shards, sources = self._sources[name]
            return shards.read(sources, wanted)
        if wanted.adapter and name.endswith("lora_B.weight"):
            return torch.zeros(wanted.shape)
        # Small matrices, unit scales and zero offsets give any common architecture a finite loss.
        is_parameter, leaf = wanted.kind == "parameter", name.rpartition(".")[2]
        if is_parameter and len(wanted.shape) >= 2 and wanted.dtype.is_floating_point:
            generator = torch.Generator().manual_seed(crc32(f"{self._seed} {name}".encode()))
            return torch.rand(wanted.shape, generator=generator).sub_(0.5).mul_(0.02 * 12**0.5)
        is_scale = leaf == "running_var" or (is_parameter and "bias" not in leaf)
        return torch.full(wanted.shape, is_scale, dtype=wanted.dtype)

    def read_part(self, name: str, mesh: Mesh) -> Tensor:
        return mesh.part_of(self._plan.state[name], self.read(name))

    def load(self, mesh: Mesh) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for name in self._plan.state_of(mesh.links.rank):
            wanted = self._plan.state[name]
            tensor = placed(wanted, self.read_part(name, mesh), mesh.device)
            state[name] = nn.Parameter(tensor, wanted.trained) if wanted.kind == "parameter" else tensor
        return state


def placed(wanted: State, part: Tensor, device: torch.device) -> Tensor:
    return empty_in_order(part.shape, () if wanted.flat else wanted.order, wanted.dtype, device).copy_(part)


def derived(plan: Plan, name: str, read: Callable[[str], Tensor]) -> Tensor:
    wanted = plan.state[name]
    if wanted.recipe is None:
        return torch.cat([read(source) for source in wanted.sources], wanted.join_dim or 0)
    sources = [read(source).detach().to("cpu", plan.state[source].dtype) for source in wanted.sources]
    return wanted.recipe(SimpleNamespace(device=torch.device("cpu")), {}, {}, *sources)[0]


def _has_adapters(plan: Plan, shards: Shards | None) -> bool:
    """As a file from `--save-weights` does."""
    return bool(shards and any(shards.sources_of(n, s) for n, s in plan.state.items() if s.adapter))


def _files_in(path: Path) -> list[Path]:
    index = path / "model.safetensors.index.json" if path.is_dir() else path
    if index.suffix == ".json" and index.is_file():
        try:
            return [
                index.parent / name
                for name in sorted(set(json.loads(index.read_text())["weight_map"].values()))
            ]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise PlanError(f"{index} is no index of shards.") from None
    if not path.is_dir():
        return [path]
    if files := sorted(path.glob("model.safetensors")) or sorted(path.glob("*.safetensors")):
        return files
    raise PlanError(f"{path} has no safetensors files. `save_pretrained` writes them.")


def _spellings(name: str) -> Iterator[str]:
    """Its own, and those of older Hugging Face files."""
    yield name
    yield re.sub(
        r"LayerNorm\.bias$", "LayerNorm.beta", re.sub(r"LayerNorm\.weight$", "LayerNorm.gamma", name)
    )
    yield name.replace(".mlp.", ".block_sparse_moe.")
