"""Turns a step's batch into micro-batches that are checked against the plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from zlib import crc32

import torch
from torch import Tensor

from .files import open_tensors
from .plan import Plan, PlanError, Sizes

IGNORED_LABEL = -100

Tensors = Mapping[str, Tensor]
Batch = Tensors | Sequence[Tensors]


@dataclass
class Microbatch:
    tensors: Tensors
    sizes: Sizes


def microbatches_of(plan: Plan, batch: Batch) -> list[Microbatch]:
    """`batch` has all micro-batches along the first dimension, or is a list of them."""
    parts = (
        _split(plan, _completed(plan, batch))
        if isinstance(batch, Mapping)
        else [_completed(plan, part) for part in batch]
    )
    if len(parts) != plan.microbatches:
        raise PlanError(f"a step takes {plan.microbatches} micro-batches, and got {len(parts)}.")
    return [Microbatch(part, _sizes_of(plan, part)) for part in parts]


def loss_weight(plan: Plan, microbatches: Sequence[Microbatch]) -> float:
    """What makes the sum of the micro-batches' losses the step's."""
    if plan.target is None or plan.loss == "mse":
        return 1 / len(microbatches)
    labels = [part.tensors[plan.target] for part in microbatches]
    counted = [part[:, 1:] for part in labels] if plan.loss == "causal-lm" else labels
    return 1 / max(1, sum(int((part != IGNORED_LABEL).sum()) for part in counted))


def random_batches(plan: Plan, seed: int, first_step: int) -> Iterator[Batch]:
    for step in count(first_step):
        generator = torch.Generator().manual_seed(crc32(f"{seed} {step}".encode()))
        yield [random_inputs(plan, generator) for _ in range(plan.microbatches)]


def random_inputs(plan: Plan, generator: torch.Generator) -> dict[str, Tensor]:
    tensors = {}
    for name, wanted in plan.inputs.items():
        tensor = tensors[name] = torch.ones(wanted.shape(plan.planned_sizes), dtype=wanted.dtype)
        # An integer that indexes nothing is a mask or a length, and ones are valid as either.
        if tensor.is_floating_point() or tensor.is_complex():
            tensor.normal_(generator=generator)
        elif wanted.limit:
            tensor.random_(wanted.limit, generator=generator)
    return tensors


def batches_in_file(plan: Plan, path: Path, first_step: int) -> Iterator[Batch]:
    """The steps of a file that `seamline run --inputs` takes, in turn."""
    with open_tensors(path) as file:
        names = {*plan.inputs, "labels"}.intersection(file.keys())
        tensors = _completed(plan, {name: file.get_tensor(name) for name in names})
    rows = {
        name: shape[0] * plan.microbatches
        for name, wanted in plan.inputs.items()
        if (shape := wanted.shape(plan.planned_sizes)) and shape[0]
    }
    lengths = {name: len(tensors[name]) if tensors[name].dim() else 0 for name in rows}
    for name, length in lengths.items():
        if length == 0 or length % rows[name]:
            raise PlanError(f"{path}: '{name}' has {length} rows, and each step takes {rows[name]}.")
    if len({length // rows[name] for name, length in lengths.items()}) > 1:
        raise PlanError(f"{path}: its tensors have rows for different numbers of steps.")
    for step in count(first_step):
        yield tensors | {
            name: tensors[name].narrow(0, step * size % lengths[name], size) for name, size in rows.items()
        }


def _completed(plan: Plan, given: Tensors) -> dict[str, Tensor]:
    tensors = dict(given)
    first = next(iter(plan.inputs), "")
    if plan.target and "labels" in tensors and "labels" not in plan.inputs:
        tensors.setdefault(plan.target, tensors.pop("labels"))
    if (
        plan.target
        and plan.loss == "causal-lm"
        and first in tensors
        and not tensors[first].is_floating_point()
    ):
        tensors.setdefault(plan.target, tensors[first])
    if tensors.keys() != plan.inputs.keys():
        raise PlanError(
            f"the batch has {', '.join(given) or 'nothing'}, and the plan takes {', '.join(plan.inputs)}. "
            "A plan knows only the inputs that its model was traced with."
        )
    return tensors


def _split(plan: Plan, tensors: Tensors) -> list[dict[str, Tensor]]:
    parts: list[dict[str, Tensor]] = [{} for _ in range(plan.microbatches)]
    for name, tensor in tensors.items():
        if not plan.inputs[name].shape(plan.planned_sizes) and tensor.numel() == 1:
            pieces = [tensor.reshape(())] * len(parts)
        elif tensor.dim() and len(tensor) % len(parts) == 0:
            pieces = list(tensor.tensor_split(len(parts)))
        else:
            raise PlanError(
                f"'{name}' is {list(tensor.shape)}, whose rows do not divide into {len(parts)} micro-batches."
            )
        for part, piece in zip(parts, pieces, strict=True):
            part[name] = piece
    return parts


def _sizes_of(plan: Plan, tensors: Tensors) -> Sizes:
    sizes = {}
    for name, size in plan.sizes.items():
        tensor = tensors[size.input]
        value = sizes[name] = tensor.size(size.dim) if size.dim < tensor.dim() else size.planned
        if not size.least <= value <= (size.most or value):
            bound = f"at least {size.least}" if value < size.least else f"at most {size.most}"
            raise PlanError(f"a micro-batch has {name}={value}, and the model was traced for {bound}.")
    for name, wanted in plan.inputs.items():
        tensor, shape = tensors[name], list(wanted.shape(sizes))
        loses_fractions = tensor.is_floating_point() and not wanted.dtype.is_floating_point
        if list(tensor.shape) != shape or loses_fractions:
            raise PlanError(
                f"a micro-batch of '{name}' is {tensor.dtype} {list(tensor.shape)}, and the plan takes "
                f"{wanted.dtype} {shape}. The sizes that may vary: {', '.join(sizes) or 'none'}."
            )
    for holds, source in plan.conditions:
        if not holds(sizes):
            where = f" ({source})" if source else ""
            raise PlanError(f"at the sizes {sizes}, the model does not run as it was traced{where}.")
    return sizes
