"""Writes a trained head in SpecForge's layout, which vLLM, SGLang and llama.cpp also read."""

import json
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from .head import HEAD_SIZE, NORM_EPSILON, ROPE_THETA, Head
from .store import replacing

FOLDERS = {
    "self_attn.": ("q_proj", "k_proj", "v_proj", "o_proj"),
    "mlp.": ("gate_proj", "up_proj", "down_proj"),
    "": ("input_layernorm", "hidden_norm", "post_attention_layernorm"),
}


def tensors_of(head: Head, output: Tensor, vocabulary: Tensor) -> dict[str, Tensor]:
    weights = {
        f"midlayer.{folder}{name}.weight": getattr(head, name).weight
        for folder, names in FOLDERS.items()
        for name in names
    }
    weights["fc.weight"] = head.fc.weight / head.tap_scale
    weights["norm.weight"] = head.norm.weight
    weights["lm_head.weight"] = output[vocabulary].float() * head.state_scale @ head.readout.weight
    tensors = {name: weight.detach().to("cpu", torch.bfloat16) for name, weight in weights.items()}
    ids = vocabulary.cpu()
    tensors["d2t"] = ids - torch.arange(len(ids))
    tensors["t2d"] = torch.zeros(len(output), dtype=torch.bool).index_fill(0, ids, True)
    return tensors


def write_checkpoint(
    folder: Path, head: Head, output: Tensor, vocabulary: Tensor, taps: list[int], context: int
) -> None:
    config = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "hidden_act": "silu",
        "hidden_size": head.shape.width,
        "intermediate_size": head.shape.ffn_width,
        "num_hidden_layers": 1,
        "num_attention_heads": head.shape.heads,
        "num_key_value_heads": head.shape.heads,
        "head_dim": HEAD_SIZE,
        "max_position_embeddings": context,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROPE_THETA,
        "tie_word_embeddings": False,
        "vocab_size": len(output),
        "draft_vocab_size": len(vocabulary),
        "eagle_aux_hidden_state_layer_ids": taps,
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": taps},  # where SGLang looks
    }
    with replacing(folder / "model.safetensors") as partial:
        # save_file would make it for its owner alone, and raise no OSError on a full disk.
        partial.write_bytes(save(tensors_of(head, output, vocabulary), {"format": "pt"}))
    with replacing(folder / "config.json") as partial:
        partial.write_text(json.dumps(config, indent=2) + "\n")
