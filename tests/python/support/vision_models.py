"""A small random model of each vision family, with its processor and a chat template."""

import base64
import functools
import json
import re
import subprocess

import family_models
import image_support
import model_support as support
import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

TILES = [f"<row_{y}_col_{x}>" for y in range(1, 7) for x in range(1, 7)]
IDEFICS3_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
GEMMA3_TOKENS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
GEMMA3_TOKENS |= {"image_token": "<image_soft_token>"}
GEMMA4_TOKENS = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
GEMMA4_TOKENS |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: "
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}MARKER{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)

# No size is a multiple of a panel, a head is no multiple of 16, and 144 patches end inside a page.
SIGLIP = {"hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2}
SIGLIP |= {"num_attention_heads": 2, "image_size": 48, "patch_size": 4, "layer_norm_eps": 0.02}
GEMMA4 = {"hidden_size": 64, "intermediate_size": 72, "num_hidden_layers": 2, "head_dim": 24}
GEMMA4 |= {"num_attention_heads": 2, "num_key_value_heads": 2}
GEMMA4 |= {"patch_size": 2, "position_embedding_size": 256}
UNIFIED = {"patch_size": 2, "mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 100}
BOTH_WAYS = {"use_bidirectional_attention": "vision"}

# transformers ignores a cap on the logits of a Gemma 3 that sees, and no published one has any.
# name: (transformers' prefix, the text's family, its changes, the tower's settings)
FAMILIES = {
    "smolvlm": ("Idefics3", "llama", {}, SIGLIP | {"hidden_size": 64, "intermediate_size": 96}),
    "gemma3": ("Gemma3", "gemma3", {"final_logit_softcapping": None}, SIGLIP),
    "gemma4-e2b": ("Gemma4", "gemma4-e2b", {}, GEMMA4 | {"use_clipped_linears": True}),
    "gemma4-31b": (
        "Gemma4",
        "gemma4-31b",
        BOTH_WAYS,
        GEMMA4 | {"standardize": True, "num_key_value_heads": 1},
    ),
    "gemma4-unified": ("Gemma4Unified", "gemma4-unified", BOTH_WAYS, UNIFIED),
}


def wrapped_tokenizer(named, others=()):
    words = Tokenizer.from_str(support.tokenizer().to_str())
    words.add_special_tokens([*named.values(), *others])
    ends = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, extra_special_tokens=named, **ends
    )


@functools.cache
def processor(name):
    prefix = FAMILIES[name][0]
    images = getattr(transformers, f"{prefix}ImageProcessor")
    whole = getattr(transformers, f"{prefix}Processor")
    if prefix == "Idefics3":
        return whole(
            images(size={"longest_edge": 96}, max_image_size={"longest_edge": 48}),
            wrapped_tokenizer({}, IDEFICS3_TOKENS + TILES),
            image_seq_len=16,
            chat_template=TEMPLATE.replace("MARKER", "<image>"),
        )
    if prefix == "Gemma3":
        return whole(
            images(size={"height": 48, "width": 48}, image_mean=[0.5] * 3, image_std=[0.5] * 3),
            wrapped_tokenizer(GEMMA3_TOKENS),
            image_seq_length=36,
            chat_template=TEMPLATE.replace("MARKER", "<start_of_image>"),
        )
    return whole(
        getattr(transformers, f"{prefix}AudioFeatureExtractor")(),
        images(patch_size=2),
        wrapped_tokenizer(GEMMA4_TOKENS),
        getattr(transformers, f"{prefix}VideoProcessor")(),
        chat_template=TEMPLATE.replace("MARKER", "<|image|>"),
    )


def outer_settings(name):
    words, prefix = processor(name).tokenizer, FAMILIES[name][0]
    if prefix == "Idefics3":
        image = words.convert_tokens_to_ids("<image>")
        return {"image_token_id": image, "scale_factor": 3, "pad_token_id": None}
    if prefix == "Gemma3":
        return {"image_token_index": words.image_token_id, "mm_tokens_per_image": 36}
    hears = {"audio_config": {"audio_embed_dim": 8}} if prefix == "Gemma4Unified" else {}
    return {"image_token_id": words.image_token_id} | hears


def randomise_tower(model):
    """What `family_models.randomise` does not know of."""
    generator = torch.Generator().manual_seed(1)
    for name, values in model.state_dict().items():
        noise = torch.randn(values.shape, generator=generator)
        if name.endswith(("put_min", "put_max")):  # each cuts off a few values in a hundred
            values.copy_((2 + 0.2 * noise) * (1 if name.endswith("max") else -1))
        elif name.endswith(("std_bias", "std_scale")):
            values.copy_(2 * noise)
        elif name.endswith("patch_embedding.weight"):
            values.copy_(noise / values[0].numel() ** 0.5)
        elif "position_embedding" in name or "pos_embedding" in name:
            values.copy_(0.5 * noise)
        elif "patch_ln" in name and name.endswith("weight"):
            values += 1


def make(name, **changes):
    """The changes are to the tower."""
    prefix, family, text_changes, tower = FAMILIES[name]
    size = len(processor(name).tokenizer)
    text = {"rope_parameters": family_models.rope()} | family_models.FAMILIES[family][1]
    text |= {"vocab_size": size, "max_position_embeddings": 1024} | text_changes
    text |= {"architectures": ["LlamaForCausalLM"]} if family == "llama" else {}
    text |= {"vocab_size_per_layer_input": size} if "vocab_size_per_layer_input" in text else {}
    model_class = getattr(transformers, f"{prefix}ForConditionalGeneration")
    config = model_class.config_class(
        text_config=support.small_config(dict, **text),
        vision_config=tower | changes,
        **outer_settings(name),
    )
    config._attn_implementation = "eager"
    model = model_class(config).eval().requires_grad_(False)
    family_models.randomise(model, seed=0)
    randomise_tower(model)
    return model


def renamed(tensors, changes):
    for old, new in changes.items():
        tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
    return tensors


def save(name, model, folder):
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    processor(name).save_pretrained(folder)
    if name == "gemma3":  # as published, which llama.cpp's converter counts on
        change = {r"^vision_tower\.": "vision_tower.vision_model."}
        support.edit_tensors(folder, lambda all: renamed(all, change))
    return folder


def inputs_of(processor, messages):
    """Its images are {"type": "image", "image": a PIL image}."""
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
    return processor.apply_chat_template(messages, return_tensors="pt", **options)


def reference_rows(name, model, image):
    content = [{"type": "image", "image": image}]
    given = inputs_of(processor(name), [{"role": "user", "content": content}])
    wanted = ("pixel_values", "pixel_attention_mask", "image_position_ids")
    rows = model.model.get_image_features(**{k: given[k] for k in wanted if k in given})
    return torch.cat([view.reshape(-1, view.shape[-1]) for view in rows.pooler_output]).numpy()


def as_request(parts, **fields):
    """The parts are texts and PIL images."""

    def as_part(part):
        if isinstance(part, str):
            return {"type": "text", "text": part}
        data = base64.b64encode(image_support.saved(part, "PNG")).decode()
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    return {"messages": [{"role": "user", "content": list(map(as_part, parts))}]} | fields


def reference_answer(processor, model, parts, answer):
    """The prompt's length, and the log-probabilities before each token of the answer."""
    kinds = ["text" if isinstance(part, str) else "image" for part in parts]
    content = [{"type": kind, kind: part} for kind, part in zip(kinds, parts, strict=True)]
    given = dict(inputs_of(processor, [{"role": "user", "content": content}]))
    length, more = given["input_ids"].shape[1], torch.tensor([answer[:-1]])
    given["input_ids"] = torch.cat([given["input_ids"], more], 1)
    del given["attention_mask"]
    for key in given.keys() & {"token_type_ids", "mm_token_type_ids"}:
        given[key] = torch.cat([given[key], torch.zeros_like(more)], 1)
    if model.config.model_type == "gemma4_unified":  # its forward pass alone makes other masks
        rows, types = torch.zeros(*given["input_ids"].shape, 1), given["mm_token_type_ids"]
        given["attention_mask"] = model.create_masks_for_generate(
            model.config, rows, None, None, None, mm_token_type_ids=types
        )
    with torch.no_grad():
        logits = model(**given, use_cache=False).logits[0, length - 1 :]
    return length, support.log_softmax(logits.numpy())


def run_tower(build, model, projector, picture, *how):
    """`how` is a tier or "-", the threads, and the rows in a step."""
    out = picture.with_suffix(".rows")
    command = [build / "tests" / "tower", model, projector or "-", picture, out, *how]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True), out


def tower_rows(build, model, projector, picture, *how, width=64):
    done, out = run_tower(build, model, projector, picture, *how)
    assert done.returncode == 0, done.stderr
    return np.fromfile(out, np.float32).reshape(-1, width)


def edit_tower_settings(folder, **changes):
    settings = json.loads((folder / "config.json").read_text())["vision_config"]
    support.edit_json(folder / "config.json", vision_config=settings | changes)
