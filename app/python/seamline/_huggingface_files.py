"""Lets transformers read a config.json as an editor has saved it."""

import inspect
import json
from pathlib import Path
from typing import Any

_COMMON_KEYS = {"architectures", "auto_map", "dtype", "model_type", "tie_word_embeddings", "torch_dtype"}


def _with_usual_keys(config: dict[str, Any]) -> dict[str, Any]:
    """transformers would pass over `Hidden_Size`, and build the model with its default."""
    import transformers

    kind = str(next((value for key, value in config.items() if key.lower() == "model_type"), "")).lower()
    if kind not in transformers.CONFIG_MAPPING:
        return config
    config_class = transformers.CONFIG_MAPPING[kind]
    known = {*_COMMON_KEYS, *dir(config_class), *inspect.signature(config_class).parameters}
    known |= {*config_class.attribute_map, "rope_scaling", "rope_theta"}
    usual = {
        key.lower() if key not in known and key.lower() in known else key: value
        for key, value in config.items()
    }
    return usual | {"model_type": kind}


def accept_edited_configs() -> None:
    """From now on, a config may have a byte-order mark, be UTF-16, or have its keys in another case."""
    import transformers

    def read(config_class: Any, file: str) -> Any:
        config = json.loads(Path(file).read_bytes(), object_hook=_with_usual_keys)
        return getattr(config_class, "_decode_special_floats", lambda same: same)(config)

    transformers.PretrainedConfig._dict_from_json_file = classmethod(read)
