"""Writes a Q4_K_M or low-bit file of random blocks in a real model's shape, for benchmarks.

Speed does not depend on the weights' values, so this stands in for a model that is too large to
download. llama.cpp loads the files too. What they generate is nonsense. Needs the gguf package.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

POOL_BLOCKS = 1 << 16  # distinct random blocks in a tensor


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    delta_heads: int = 0  # the value heads of a hybrid's DeltaNet layers
    kind: Type | None = None  # of every layer's matrices, in place of Q4_K_M's mix
    window: int = 0  # of five layers in six, as in Gemma 3


SHAPES = {
    "qwen3.5-27b": Shape("qwen35", 8, 5120, 17408, 24, 4, 256, 248320, 262144, delta_heads=48),
    "qwen3-8b": Shape("qwen3", 36, 4096, 12288, 32, 8, 128, 151936, 40960),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960),
    "qwen3-1.7b": Shape("qwen3", 28, 2048, 6144, 16, 8, 128, 151936, 40960),
    "grouped": Shape("qwen3", 4, 1024, 3072, 16, 4, 128, 32000, 40960),
    # One period of the layers of a 4B model, with about as large a share of its vocabulary.
    "windowed": Shape("gemma3", 6, 2560, 10240, 8, 4, 256, 49152, 131072, window=1024),
    "recurrent": Shape("qwen35", 4, 2560, 9216, 16, 4, 256, 32768, 262144, delta_heads=32),
}

# Where a block's half-precision factors lie, and their ratios. A minimum cancels the quants' mean.
FACTORS: dict[Type, dict[int, float]] = {
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q6_K: {208: 1},
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.IQ2_XS: {0: 1},
    Type.IQ3_XXS: {0: 1},
    Type.IQ3_S: {0: 1},
}
DELTA_KEY_HEADS, DELTA_HEAD_SIZE, DELTA_TAPS, ATTENTION_PERIOD = 16, 128, 4, 4


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # slowest first
    kind: Type = Type.F32
    value: float = 1  # of every element of an F32 tensor


def attention(s: Shape, sensitive: Type) -> Iterator[Tensor]:
    all_heads, kv = s.heads * s.head_size, s.kv_heads * s.head_size
    yield Tensor("attn_q.weight", (all_heads * (2 if s.delta_heads else 1), s.width), Type.Q4_K)
    yield Tensor("attn_k.weight", (kv, s.width), Type.Q4_K)
    yield Tensor("attn_v.weight", (kv, s.width), sensitive)
    yield Tensor("attn_q_norm.weight", (s.head_size,))
    yield Tensor("attn_k_norm.weight", (s.head_size,))
    yield Tensor("attn_output.weight", (s.width, all_heads), Type.Q4_K)


def delta_net(s: Shape, sensitive: Type) -> Iterator[Tensor]:
    values = s.delta_heads * DELTA_HEAD_SIZE
    channels = 2 * DELTA_KEY_HEADS * DELTA_HEAD_SIZE + values
    yield Tensor("attn_qkv.weight", (channels, s.width), sensitive)
    yield Tensor("attn_gate.weight", (values, s.width), Type.Q4_K)
    yield Tensor("ssm_alpha.weight", (s.delta_heads, s.width), Type.Q4_K)
    yield Tensor("ssm_beta.weight", (s.delta_heads, s.width), Type.Q4_K)
    yield Tensor("ssm_conv1d.weight", (channels, DELTA_TAPS), value=0.5)
    yield Tensor("ssm_a", (s.delta_heads,), value=-0.1)
    yield Tensor("ssm_dt.bias", (s.delta_heads,), value=0)
    yield Tensor("ssm_norm.weight", (DELTA_HEAD_SIZE,))
    yield Tensor("ssm_out.weight", (s.width, values), Type.Q4_K)


def layer(s: Shape, index: int) -> Iterator[Tensor]:
    eighth = s.layers // 8
    more_bits = index < eighth or index >= 7 * s.layers // 8 or (index - eighth) % 3 == 2
    sensitive = Type.Q6_K if more_bits else Type.Q4_K
    recurrent = s.delta_heads and (index + 1) % ATTENTION_PERIOD != 0
    yield Tensor("attn_norm.weight", (s.width,))
    yield from (delta_net if recurrent else attention)(s, sensitive)
    yield Tensor("post_attention_norm.weight" if s.delta_heads else "ffn_norm.weight", (s.width,))
    if s.window:
        yield Tensor("post_attention_norm.weight", (s.width,))
        yield Tensor("post_ffw_norm.weight", (s.width,))
    yield Tensor("ffn_gate.weight", (s.ffn_width, s.width), Type.Q4_K)
    yield Tensor("ffn_up.weight", (s.ffn_width, s.width), Type.Q4_K)
    yield Tensor("ffn_down.weight", (s.width, s.ffn_width), sensitive)


def tensors(s: Shape) -> Iterator[Tensor]:
    yield Tensor("token_embd.weight", (s.vocabulary, s.width), Type.Q4_K)
    for index in range(s.layers):
        for t in layer(s, index):
            kind = s.kind if s.kind and t.kind != Type.F32 else t.kind
            yield replace(t, name=f"blk.{index}.{t.name}", kind=kind)
    yield Tensor("output_norm.weight", (s.width,))
    yield Tensor("output.weight", (s.vocabulary, s.width), Type.Q6_K)


def random_blocks(tensor: Tensor, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Any bytes are a block. Its scales keep a product about as large as its input."""
    rows, inputs = tensor.shape
    size, block_bytes = gguf.GGML_QUANT_SIZES[tensor.kind]
    pool = rng.integers(0, 256, (POOL_BLOCKS, block_bytes), np.uint8)

    def set_scale(scale: float) -> None:
        for at, ratio in FACTORS[tensor.kind].items():
            pool[:, at : at + 2] = np.array([scale * ratio], np.float16).view(np.uint8)

    set_scale(1)
    set_scale(1 / (float(gguf.dequantize(pool[:256], tensor.kind).std()) * inputs**0.5))
    return pool[rng.integers(0, POOL_BLOCKS, rows * inputs // size)].reshape(rows, -1)


def add_settings(writer: gguf.GGUFWriter, s: Shape) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_block_count(s.layers)
    writer.add_context_length(s.context)
    writer.add_embedding_length(s.width)
    writer.add_feed_forward_length(s.ffn_width)
    writer.add_head_count(s.heads)
    writer.add_head_count_kv(s.kv_heads)
    writer.add_key_length(s.head_size)
    writer.add_value_length(s.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    if s.window:
        writer.add_sliding_window(s.window)
    if s.delta_heads:
        writer.add_rope_dimension_count(s.head_size // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_uint32(f"{s.architecture}.full_attention_interval", ATTENTION_PERIOD)
        writer.add_ssm_conv_kernel(DELTA_TAPS)
        writer.add_ssm_state_size(DELTA_HEAD_SIZE)
        writer.add_ssm_group_count(DELTA_KEY_HEADS)
        writer.add_ssm_time_step_rank(s.delta_heads)
        writer.add_ssm_inner_size(s.delta_heads * DELTA_HEAD_SIZE)


def add_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    """SentencePiece with a token for each byte, and then filler."""
    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(f"▁{number}", kinds.NORMAL) for number in range(size - len(tokens))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([0.0] * size)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def write(s: Shape, path: Path) -> None:
    writer = gguf.GGUFWriter(path, s.architecture)
    add_settings(writer, s)
    add_tokenizer(writer, s.vocabulary)
    for t in tensors(s):
        size, block_bytes = gguf.GGML_QUANT_SIZES[t.kind]
        byte_count = int(np.prod(t.shape)) // size * block_bytes
        writer.add_tensor_info(t.name, t.shape, np.dtype(np.float32), byte_count, t.kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for t in tensors(s):
        floats = t.kind == Type.F32
        writer.write_tensor_data(
            np.full(t.shape, t.value, np.float32) if floats else random_blocks(t, rng)
        )
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="in place of the shape's own count")
    kinds = {kind.name: kind for kind in FACTORS}
    parser.add_argument("--type", choices=kinds, help="of every layer's matrices")
    arguments = parser.parse_args()
    if arguments.layers is not None and arguments.layers < 1:
        parser.error("--layers must be at least 1")
    shape = replace(SHAPES[arguments.shape], kind=kinds.get(arguments.type))
    write(replace(shape, layers=arguments.layers or shape.layers), arguments.output)


if __name__ == "__main__":
    main()
