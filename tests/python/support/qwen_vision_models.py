"""Small random models of the Qwen families that see, with the awkward sizes of the real towers."""

import json
import math

import family_models as families
import model_support as support
import tokenizers
import torch
import transformers

MARKS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
START, PAD, END = range(families.VOCABULARY, families.VOCABULARY + len(MARKS))
TEMPLATE = (
    "{% for message in messages %}{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}"
    "{% if 'image' in part or 'image_url' in part or part.type == 'image' %}"
    + "".join(MARKS)
    + "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}{% endfor %}"
)

# Heads of 80 and 72, and MLPs that leave the remainders of 3420 and 4304 by 32. llama.cpp's
# converter needs three layers to name the merger.
QWEN2 = {"depth": 3, "embed_dim": 160, "mlp_ratio": 2, "num_heads": 2, "hidden_size": 64}
QWEN25 = {"depth": 4, "hidden_size": 160, "intermediate_size": 92, "num_heads": 2}
QWEN25 |= {"fullatt_block_indexes": [1, 3], "out_hidden_size": 64}
QWEN35 = {"depth": 2, "hidden_size": 144, "intermediate_size": 80, "num_heads": 2}
QWEN35 |= {"num_position_embeddings": 49, "out_hidden_size": 64, "deepstack_visual_indexes": []}
QWEN3 = QWEN35 | {"depth": 3, "deepstack_visual_indexes": [0, 2]}

# The published ones.
EARLY_PROCESSOR = {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2}
EARLY_PROCESSOR["image_mean"] = transformers.image_utils.OPENAI_CLIP_MEAN
EARLY_PROCESSOR["image_std"] = transformers.image_utils.OPENAI_CLIP_STD
LATE_PROCESSOR = {"size": {"shortest_edge": 65536, "longest_edge": 16777216}, "patch_size": 16}
LATE_PROCESSOR |= {"merge_size": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}

# name: (the tower, its processor)
MODELS = {
    "qwen2-vl": (QWEN2, EARLY_PROCESSOR),
    "qwen25-vl": (QWEN25, EARLY_PROCESSOR),
    "qwen3-vl": (QWEN3, LATE_PROCESSOR),
    "qwen3-vl-moe": (QWEN3, LATE_PROCESSOR),
    "qwen35": (QWEN35, LATE_PROCESSOR),
    "qwen35-moe": (QWEN35, LATE_PROCESSOR),
}


def tokenizer():
    words = tokenizers.Tokenizer.from_str(support.tokenizer().to_str())
    words.add_special_tokens(list(MARKS))
    return words


def make(name, tower=None):
    """Every expert runs, since a near tie would flip."""
    settings = {"vocab_size": END + 1, "max_position_embeddings": 1024, "image_token_id": PAD}
    settings |= {"vision_start_token_id": START, "vision_config": MODELS[name][0] | (tower or {})}
    if name.endswith("moe"):
        settings["num_experts_per_tok"] = 7
    model = families.make(name, texts=(), **settings)
    visual = model.model.visual
    patches = visual.patch_embed.proj.weight
    patches /= math.sqrt(patches[0].numel() / patches.shape[-1])
    if hasattr(visual, "pos_embed"):
        visual.pos_embed.weight *= 6  # as large as the patches' embeddings
    if hasattr(visual.merger, "ln_q"):
        visual.merger.ln_q.weight += 1
    return model


def save(name, model, folder):
    families.save(model, folder, tokenizer())
    (folder / "preprocessor_config.json").write_text(json.dumps(MODELS[name][1]))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def process(name, pictures):
    processor = transformers.Qwen2VLImageProcessor(**json.loads(json.dumps(MODELS[name][1])))
    return processor(images=pictures, return_tensors="pt")


def reference_rows(name, model, picture):
    """[token][1 + deepstack][width]"""
    inputs = process(name, [picture])
    out = model.model.visual(inputs.pixel_values, grid_thw=inputs.image_grid_thw)
    return torch.stack([out.pooler_output, *out.get("deepstack_features", ())], dim=1).numpy()


def reference_answer(name, model, parts, answer):
    """The length of a prompt of texts and pictures, and the logits for each token of an answer."""
    inputs = process(name, [part for part in parts if not isinstance(part, str)])
    counts, tokens = iter(inputs.image_grid_thw.prod(dim=1) // 4), []
    for part in parts:
        is_text = isinstance(part, str)
        tokens += tokenizer().encode(part).ids if is_text else [START, *[PAD] * next(counts), END]
    ids = torch.tensor([tokens + answer[:-1]])
    logits = model(input_ids=ids, mm_token_type_ids=(ids == PAD).int(), **inputs).logits
    return len(tokens), logits[0, len(tokens) - 1 :].numpy()
