import ctypes
import json
from pathlib import Path

import torch

TYPES = {
    "BOOL": torch.bool,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
}


def save_file(tensors, path):
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        dense = tensor.detach().contiguous()
        dtype = next(word for word, known in TYPES.items() if known == dense.dtype)
        header[name] = {
            "dtype": dtype,
            "shape": dense.shape,
            "data_offsets": [len(data), len(data) + dense.nbytes],
        }
        data += ctypes.string_at(dense.data_ptr(), dense.nbytes)
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def load_file(path):
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    tensors = {}
    for name, entry in json.loads(content[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            data = bytearray(content[start + begin : start + end])
            tensors[name] = torch.frombuffer(data, dtype=TYPES[entry["dtype"]]).view(entry["shape"])
    return tensors
