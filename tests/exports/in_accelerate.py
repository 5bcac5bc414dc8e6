"""Lets accelerate check a device map, and say where each tensor goes. Dispatching to GPUs needs them."""

import sys

from accelerate.utils import check_device_map
from accelerate.utils.modeling import check_tied_parameters_on_same_device, find_tied_parameters
from transformers import AutoModelForCausalLM
from transformers.integrations.accelerate import expand_device_map

from found import exported, tell

plan = exported("accelerate_plan.py")
model = AutoModelForCausalLM.from_pretrained(sys.argv[2], dtype=plan["DTYPE"])
check_device_map(model, plan["DEVICE_MAP"])
check_tied_parameters_on_same_device(find_tied_parameters(model), plan["DEVICE_MAP"])
tell(devices=expand_device_map(plan["DEVICE_MAP"], list(model.state_dict())), dtype=str(model.dtype))
