"""Small random assistants of transformers' own classes, and the Gemma 4 models that they read."""

import copy
import dataclasses
import functools

import family_models as families
import head_support
import model_support as support
import torch
import transformers
from family_models import FULL, SLIDING

CENTROIDS = {"num_centroids": families.VOCABULARY // 8, "centroid_intermediate_top_k": 5}
# Answers start at 70 and 83. With this window, the first page is given up at 83.
WINDOW = 20

# name: (the model's family, its assistant's own settings)
ASSISTANTS = {
    "shared-layers": ("gemma4-e2b", {}),
    "clusters": ("gemma4-31b", {"use_ordered_embeddings": True} | CENTROIDS),
    "unified-untied": ("gemma4-unified", {"tie_word_embeddings": False}),
}


@dataclasses.dataclass(frozen=True)
class Assistant:
    """Drafts as transformers' candidate generator does. The other fields can make mistakes."""

    target: object
    assistant: object
    window: int = WINDOW - 1  # what the model's cache keeps for the next token
    position: object = lambda length, depth: length - 1
    embedding_scale: float = 1
    state_of: object = lambda outputs: outputs.hidden_states[-1]

    @functools.cache  # noqa: B019
    def read(self, tokens):
        wanted = {"output_hidden_states": True, "return_shared_kv_states": True}
        return self.target(torch.tensor([tokens]), use_cache=False, **wanted)

    def logits(self, tokens, length, path):
        """After the first `length` tokens and the guesses in `path`."""
        outputs, root = self.read(tuple(tokens)), length - 1
        starts = {FULL: 0, SLIDING: max(0, root - self.window)}
        cache = {
            kind: tuple(part[:, :, start:root] for part in outputs.shared_kv_states[kind])
            for kind, start in starts.items()
        }
        state = self.state_of(outputs)[:, root - 1 : root]
        for depth, token in enumerate([tokens[root], *path]):
            embedding = self.target.get_input_embeddings()(torch.tensor([[token]]))
            drafted = self.assistant(
                inputs_embeds=torch.cat([embedding * self.embedding_scale, state], dim=-1),
                position_ids=torch.tensor([[self.position(length, depth)]]),
                shared_kv_states=cache,
            )
            state = drafted.last_hidden_state
        logits = drafted.logits[0, 0]
        if self.assistant.config.use_ordered_embeddings:  # it fills the rest with its lowest less 1
            logits = logits.masked_fill(logits == logits.min(), -torch.inf)
        return logits.numpy()


def make_assistant(target, family, own, **changes):
    """Its settings differ from the model's wherever they may."""
    prefix, stated = families.FAMILIES[family]
    layers = {
        "hidden_size": 32,
        "num_attention_heads": 2 * target.config.num_attention_heads,
        "num_hidden_layers": 4,
        "layer_types": [SLIDING, FULL, SLIDING, FULL],
        "num_kv_shared_layers": 4,
        "sliding_window": WINDOW,
        "rms_norm_eps": 0.01,
        "vocab_size": families.VOCABULARY,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "use_double_wide_mlp": False,
    }
    text = support.small_config(type(target.config), **copy.deepcopy(stated) | layers | changes)
    config = getattr(transformers, f"{prefix}AssistantConfig")(
        text_config=text, backbone_hidden_size=target.config.hidden_size, **own
    )
    config._attn_implementation = "eager"
    assistant = getattr(transformers, f"{prefix}AssistantForCausalLM")(config)
    families.randomise(assistant.eval().requires_grad_(False), seed=1)
    if config.use_ordered_embeddings:
        order = torch.randperm(families.VOCABULARY, generator=torch.Generator().manual_seed(0))
        assistant.masked_embedding.token_ordering.copy_(order)
    return assistant


def library(root):
    """Gives an assistant by name, saved under `root` with its model."""

    @functools.cache
    def model(family):
        target = head_support.make_model(family, sliding_window=WINDOW)
        return target, families.save(target, root / family)

    @functools.cache
    def saved(name):
        family, own = ASSISTANTS[name]
        target, folder = model(family)
        assistant = make_assistant(target, family, own)
        assistant.save_pretrained(root / name)
        return head_support.Saved(Assistant(target, assistant), folder, root / name)

    return saved
