"""Runs an exported plan on torch.distributed.pipelining.

Each export carries a copy of this package, so it imports only PyTorch, safetensors and itself.
"""

from .job import Job, start
from .plan import Plan, PlanError
from .schedule import Schedule
from .stage import Stage

__all__ = ["Job", "Plan", "PlanError", "Schedule", "Stage", "start"]
