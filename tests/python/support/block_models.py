"""Small random DFlash, DSpark and DFlash2 drafters, built from transformers' own blocks, and saved
as their trainers save them. Nothing is cached: a layer's attention runs over the whole text's
states with the block after them, and only the block's rows are kept."""

import json

import family_models as families
import model_support as support
import torch
import transformers
from head_models import DRAFT_VOCABULARY, Head
from torch import nn

MASK = 7
RANK = 32
GROUP = 8


class Convolution(nn.Module):
    def __init__(self, width, taps):
        super().__init__()
        self.base_kernel = nn.Parameter(torch.empty(2, taps, width))
        self.kernel_projection = nn.Linear(width, 2 * taps * width // GROUP, bias=False)

    def forward(self, rows, inner):
        """Around `inner`. Both sets of taps come from the rows before it."""
        _, taps, width = self.base_kernel.shape
        terms = self.kernel_projection(rows[0]).view(-1, 2, taps, width // GROUP)
        weights = self.base_kernel + terms.repeat_interleave(GROUP, dim=-1)

        def convolve(rows, weights):
            latest_first = nn.functional.pad(rows, (0, 0, taps - 1, 0)).unfold(1, taps, 1).flip(-1)
            return torch.einsum("brct,rtc->brc", latest_first, weights)

        return convolve(inner(convolve(rows, weights[:, 0])), weights[:, 1])


class Block(Head):
    """Tap n is what enters the model's layer n. `stated` goes into its config as it is."""

    def __init__(
        self,
        target,
        layout,
        *,
        size=6,
        from_anchor=False,
        causal=(),
        taps=(2, 5, 8),
        own=(),
        conv_taps=0,
        selected=0,
        scales=(1, 1, None),
        stated=None,
        family="Qwen3",
        **layers,
    ):
        settings = {
            "vocab_size": target.config.vocab_size,
            "intermediate_size": 128,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 24,
            "rms_norm_eps": 0.05,
            "rope_parameters": families.rope(rope_theta=90.0),
        }
        config = support.small_config(getattr(transformers, f"{family}Config"), **settings | layers)
        super().__init__(target, config)
        config._attn_implementation = "eager"
        whole = getattr(transformers, f"{family}Model")(config)
        self.layers, self.norm, self.rotary = whole.layers, whole.norm, whole.rotary_emb
        self.layout, self.size, self.from_anchor, self.causal = layout, size, from_anchor, causal
        self.taps, self.conv_taps, self.selected = taps, conv_taps, selected
        self.scales, self.stated = scales, stated or {}  # embedding, logits, their cap
        self.is_gemma = family != "Qwen3"

        width, vocabulary = config.hidden_size, config.vocab_size
        scored = DRAFT_VOCABULARY if "d2t" in own else vocabulary
        self.fc = nn.Linear(len(taps) * width, width, bias=False)
        self.hidden_norm = type(self.norm)(width, eps=config.rms_norm_eps)
        self.markov_head = None
        if "embed_tokens" in own:
            self.embed_tokens = nn.Embedding(vocabulary, width)
        if "lm_head" in own:
            self.lm_head = nn.Linear(width, scored, bias=False)
        if "d2t" in own:
            order = torch.randperm(vocabulary, generator=torch.Generator().manual_seed(0))
            self.token_ids = order[:scored].sort().values
        if "markov_head" in own:
            matrices = nn.Embedding(vocabulary, RANK), nn.Linear(RANK, scored, bias=False)
            names = "markov_w1", "markov_w2"
            self.markov_head = nn.ModuleDict(zip(names, matrices, strict=True))
            self.confidence_head = nn.ModuleDict({"proj": nn.Linear(width + RANK, 1)})
        for layer in self.layers if conv_taps else ():
            layer.attention_conv = Convolution(width, conv_taps)
            layer.mlp_conv = Convolution(width, conv_taps)
        if selected:
            self.candidate_selector = selector = nn.Module()
            selector.predecessor_codebook = nn.Parameter(torch.empty(vocabulary, RANK))
            selector.successor_codebook = nn.Parameter(torch.empty(vocabulary, RANK))
            selector.hidden_projection = nn.Linear(width, RANK, bias=False)

    def randomised(self):
        super().randomised()
        for name, weights in self.named_parameters():
            if name.endswith(("markov_w1.weight", "predecessor_codebook")):
                weights *= 4  # so that the token before counts as much as the row
            if name.endswith("kernel_projection.weight"):
                weights /= 4
            if name.endswith("base_kernel"):
                weights[:, 0] += 0.7
        return self

    def states(self, tokens):
        entering = self.target.model(tokens, use_cache=False, output_hidden_states=True)
        joined = torch.cat([entering.hidden_states[tap] for tap in self.taps], dim=-1)
        return self.hidden_norm(self.fc(joined))

    def attend(self, layer, kind, states, rows):
        both = torch.cat([states, rows], dim=1)
        positions = torch.arange(both.shape[1])
        distances = positions[:, None] - positions
        seen = distances >= (0 if kind in self.causal else -torch.inf)
        if kind == families.SLIDING:
            seen &= distances.abs() < self.config.sliding_window
        turns = self.rotary(both, positions[None], *[kind] * self.is_gemma)
        mask = torch.where(seen, 0.0, -torch.inf)[None, None]
        others = {"shared_kv_states": {}} if self.is_gemma else {}
        attended = layer.self_attn(both, position_embeddings=turns, attention_mask=mask, **others)
        return attended[0][:, states.shape[1] :]

    def run_layer(self, layer, kind, states, rows):
        def attend(rows):
            return self.attend(layer, kind, states, rows)

        normed = layer.input_layernorm(rows)
        if self.is_gemma:
            rows = rows + layer.post_attention_layernorm(attend(normed))
            fed = layer.mlp(layer.pre_feedforward_layernorm(rows))
            return (rows + layer.post_feedforward_layernorm(fed)) * layer.layer_scalar
        rows = rows + (layer.attention_conv(normed, attend) if self.conv_taps else attend(normed))
        normed = layer.post_attention_layernorm(rows)
        return rows + (layer.mlp_conv(normed, layer.mlp) if self.conv_taps else layer.mlp(normed))

    def forward(self, states, last, depth):
        """After the states of all tokens but the last: a normed row for each depth."""
        masks = [MASK] * (depth - self.from_anchor)
        rows = self.embed(self.batch([last, *masks])) * self.scales[0]
        for layer, kind in zip(self.layers, self.config.layer_types, strict=True):
            rows = self.run_layer(layer, kind, states, rows)
        return self.norm(rows)[0, -depth:]

    def scores(self, row, previous):
        """A row's own logits, and those after a token, by the model's ids. -inf if it lacks one."""
        _, scale, cap = self.scales
        own = self.logits(row) * scale
        after = own = cap * torch.tanh(own / cap) if cap else own
        if self.markov_head:
            after = own + self.markov_head.markov_w2(self.markov_head.markov_w1.weight[previous])
        if self.selected:
            selector = self.candidate_selector
            query = selector.predecessor_codebook[previous] * selector.hidden_projection(row)
            after = own + selector.successor_codebook @ query
        if self.token_ids is None:
            return own.numpy(), after.numpy()
        lacking = torch.full([self.config.vocab_size], -torch.inf)
        return [lacking.index_copy(0, self.token_ids, each).numpy() for each in (own, after)]

    def settings(self):
        layers = self.config.to_diff_dict()
        outputs = [tap - 1 for tap in self.taps]
        depth = {"num_target_layers": self.target.config.num_hidden_layers}
        markov = {
            "markov_rank": RANK if self.markov_head else 0,
            "markov_head_type": "vanilla",
            "enable_confidence_head": bool(self.markov_head),
            "confidence_head_with_markov": True,
        }
        common = {"block_size": self.size, "mask_token_id": MASK}
        if self.layout == "deepspec":
            name = f"{self.config.model_type.removesuffix('_text').title()}DSparkModel"
            own = {"architectures": [name], "target_layer_ids": outputs, "num_anchors": 512}
            return layers | common | depth | markov | own | self.stated
        if self.layout == "speculators":
            kind = "DSpark" if self.markov_head else "DFlash"
            own = {
                "architectures": [f"{kind}DraftModel"],
                "speculators_model_type": kind.lower(),
                "transformer_layer_config": layers,
                "aux_hidden_state_layer_ids": list(self.taps),
                "draft_vocab_size": self.lm_head.out_features,
                "target_hidden_size": None,
                "sample_from_anchor": self.from_anchor,
            }
            return common | own | (markov if self.markov_head else {}) | self.stated
        group = {"mask_token_id": MASK, "target_layer_ids": outputs}
        if self.selected:
            group |= {"conv_kernel_size": self.conv_taps, "conv_group_size": GROUP}
            group |= {"selector_rank": RANK, "selector_top_k": self.selected}
        group |= self.stated.get("dflash_config", {})
        name = "DFlash2DraftModel" if self.selected else "DFlashDraftModel"
        own = {"architectures": [name], "block_size": self.size}
        group = {key: value for key, value in group.items() if value is not None}
        return layers | depth | own | self.stated | {"dflash_config": group}

    def save(self, folder):
        tensors = dict(self.state_dict())
        if self.token_ids is not None:
            tensors["d2t"] = self.token_ids - torch.arange(len(self.token_ids))
            tensors["t2d"] = torch.isin(torch.arange(self.config.vocab_size), self.token_ids)
        for name, tensor in tensors.items():
            turns = any(f".{part}." in name for part in ("q_proj", "k_proj", "q_norm", "k_norm"))
            if turns and not self.stated.get("rope_is_neox_style", True):
                halves = tensor.unflatten(0, (-1, 2, self.config.head_dim // 2))
                tensors[name] = halves.transpose(1, 2).flatten(0, 2)
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.settings(), indent=2))
        support.write_tensors(folder, tensors)
        return folder
