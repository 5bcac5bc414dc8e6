"""Very long models, made by repeating the last block in a Llama's file. Tracing one would take an hour."""

import json
import re
import zipfile

MODEL = "models/model.json"
WEIGHTS = "model_weights_config.json"


def names_in(value):
    return set(re.findall(r'"(?:as_)?name": "(\w+)"', json.dumps(value)))


def repeat_last_block(model, weights, nodes_wanted):
    graph, signature = model["graph_module"]["graph"], model["graph_module"]["signature"]
    last = max(map(int, re.findall(r"layers\.(\d+)\.", " ".join(weights))))
    path = f"layers.{last}"
    block = [node for node in graph["nodes"] if f"{path}," in node["metadata"].get("nn_module_stack", "")]
    start = graph["nodes"].index(block[0])
    end = start + len(block)
    specs = [spec for spec in signature["input_specs"] if f"{path}." in json.dumps(spec)]
    own = names_in([node["outputs"] for node in block]) | names_in(specs)
    [incoming], [outgoing] = names_in(graph["nodes"][start - 1]["outputs"]), names_in(block[-1]["outputs"])

    template = json.dumps(
        {
            "nodes": block,
            "specs": specs,
            "weights": {name: entry for name, entry in weights.items() if f"{path}." in name},
            **{
                key: {n: graph[key][n] for n in own & set(graph[key])}
                for key in ("tensor_values", "sym_int_values")
            },
        }
    )
    template = re.sub(r'(?<="name": ")\w+(?=", "arg")', r"\g<0>^", template)  # Arguments keep their names.
    template = re.sub(r'"(\w+)"', lambda word: f'"{word[1]}_~N"' if word[1] in own else word[0], template)
    template = template.replace('^"', '"').replace(f'"{incoming}"', '"~PREVIOUS"').replace(path, "layers.~N")

    added, previous = [], outgoing
    while len(graph["nodes"]) + len(added) < nodes_wanted:
        last += 1
        copy = json.loads(template.replace("~PREVIOUS", previous).replace("~N", str(last)))
        added += copy["nodes"]
        weights |= copy["weights"]
        signature["input_specs"][:0] = copy["specs"]
        graph["inputs"][:0] = [{"as_tensor": spec["parameter"]["arg"]} for spec in copy["specs"]]
        graph["tensor_values"] |= copy["tensor_values"]
        graph["sym_int_values"] |= copy["sym_int_values"]
        previous = f"{outgoing}_{last}"
    rest = json.loads(json.dumps(graph["nodes"][end:]).replace(f'"{outgoing}"', f'"{previous}"'))
    graph["nodes"][end:] = added + rest


def write_long_model(llama, path, nodes, is_flat=False):
    """A flat one has all its blocks' nodes directly in one module."""
    with zipfile.ZipFile(llama) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    [model_name], [weights_name] = ([n for n in entries if n.endswith(end)] for end in (MODEL, WEIGHTS))
    model, weights = json.loads(entries[model_name]), json.loads(entries[weights_name])
    repeat_last_block(model, weights["config"], nodes)
    for node in model["graph_module"]["graph"]["nodes"] if is_flat else []:
        if stack := node["metadata"].get("nn_module_stack"):
            node["metadata"]["nn_module_stack"] = ";".join(stack.split(";")[:2])
    entries |= {model_name: json.dumps(model), weights_name: json.dumps(weights)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path
