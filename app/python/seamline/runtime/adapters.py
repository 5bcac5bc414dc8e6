"""LoRA's parameters in PEFT's files."""

from collections.abc import Mapping
from pathlib import Path

import torch.distributed as dist
from torch import Tensor

from .files import replacing
from .plan import PEFT_CONFIG, PEFT_PREFIX, PEFT_WEIGHTS, Plan
from .saving import save_whole


def save_adapters(plan: Plan, weights: Mapping[str, Tensor], folder: Path) -> None:
    """Rank 0 writes those of all ranks, as a folder that `PeftModel.from_pretrained` reads."""
    if dist.get_rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
    save_whole(plan, {PEFT_PREFIX + name: t.float() for name, t in weights.items()}, folder / PEFT_WEIGHTS)
    if dist.get_rank() == 0:
        with replacing(folder / PEFT_CONFIG) as partial:
            Path(partial).write_bytes((plan.folder / PEFT_CONFIG).read_bytes())
