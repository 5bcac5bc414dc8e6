"""Turns a live PyTorch model into a file that Seamline opens, and applies a plan to it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seamline._api import save, show
from seamline._failures import TraceError

if TYPE_CHECKING:
    from seamline._apply import apply
    from seamline.runtime import PlanError

__all__ = ["PlanError", "TraceError", "apply", "save", "show"]


def __getattr__(name: str) -> Any:
    """Tracing works without safetensors and torch.distributed, so these load when first used."""
    if name in ("apply", "PlanError"):
        return getattr(import_module("seamline._apply"), name)
    raise AttributeError(f"module 'seamline' has no attribute '{name}'")
