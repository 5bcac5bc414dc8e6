"""An autograd graph whose gradients come and go by hand."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

Gradients = list[Tensor | None]


class Graph:
    """Keeps only what its operators save. Leaves would also keep the inputs, and roots the outputs."""

    def __init__(self) -> None:
        self._anchor = torch.empty(0, requires_grad=True)
        self._root: Tensor | None = None
        self._arrived: Gradients = []
        self._seeds: Gradients = []

    def enter(self, tensor: Tensor, needs_gradient: bool) -> Tensor:
        self._arrived.append(None)
        if not needs_gradient:
            return tensor.detach()
        entered: Tensor = _Entry.apply(self._anchor, tensor.detach(), self._arrived, len(self._arrived) - 1)
        return entered

    def leave(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        if any(output.requires_grad for output in outputs):
            self._root = _Exit.apply(self._seeds, *outputs)
        return [output.detach() for output in outputs]

    def backward(self, gradients: Gradients) -> Gradients:
        """Empties `gradients`, adds to those of the weights, and returns those of all that entered."""
        self._run(gradients, None, keeps=False)
        return _taken(self._arrived)

    def backward_to_inputs(self, gradients: Gradients) -> Gradients:
        self._run(gradients, [self._anchor], keeps=True)
        return _taken(self._arrived)

    def backward_to_weights(self, gradients: Gradients, weights: Iterable[Tensor]) -> None:
        self._run(gradients, [weight for weight in weights if weight.requires_grad], keeps=False)

    def _run(self, gradients: Gradients, leaves: list[Tensor] | None, keeps: bool) -> None:
        self._seeds[:] = _taken(gradients)
        if self._root is not None and leaves != [] and any(seed is not None for seed in self._seeds):
            torch.autograd.backward(self._root, self._root.detach(), retain_graph=keeps, inputs=leaves)
        self._seeds.clear()
        if not keeps:
            self._root = None


def _taken(gradients: Gradients) -> Gradients:
    taken = list(gradients)
    gradients.clear()
    return taken


class _Entry(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, tensor: Tensor, arrived: Gradients, index: int) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.arrived, ctx.index = arrived, index
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, ...]:
        ctx.arrived[ctx.index] = gradients[0]
        return None, None, None, None


class _Exit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, seeds: Gradients, *_outputs: Tensor) -> Tensor:
        ctx.seeds = seeds
        return torch.empty(0)

    @staticmethod
    def backward(ctx: Any, *_gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_taken(ctx.seeds)
