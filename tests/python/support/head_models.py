"""Small random EAGLE heads and MTP layers, built from transformers' own blocks, and saved as their
trainers save them. Nothing is cached: every draft is computed from the whole text."""

import copy
import json

import family_models as families
import model_support as support
import torch
import transformers
from torch import nn
from transformers.modeling_layers import MtpLayer

DRAFT_VOCABULARY = 700
QWEN_NAMES = {
    "layer.mtp_block.": "mtp.layers.0.",
    "layer.enorm.": "mtp.pre_fc_norm_embedding.",
    "layer.hnorm.": "mtp.pre_fc_norm_hidden.",
    "layer.eh_proj.": "mtp.fc.",
    "layer.post_norm.": "mtp.norm.",
}


class Head(nn.Module):
    """Row i pairs the model's state at position i with token i + 1, and predicts token i + 2."""

    def __init__(self, target, config):
        super().__init__()
        self.config = config
        self.__dict__["target"] = target  # not a part of the head
        self.embed_tokens = self.lm_head = self.token_ids = None

    def states(self, tokens):
        """What the head reads of the model."""
        return self.target.model(tokens, use_cache=False).last_hidden_state

    @staticmethod
    def batch(tokens):
        return torch.tensor([tokens])

    def embed(self, tokens):
        return (self.embed_tokens or self.target.get_input_embeddings())(tokens)

    def logits(self, output):
        return (self.lm_head or self.target.lm_head)(output)

    def places(self, rows):
        """A block's arguments for causal attention."""
        positions = torch.arange(rows.shape[1])
        distances = positions[:, None] - positions
        window = getattr(self.config, "sliding_window", None) or len(positions)
        mask = torch.where((distances >= 0) & (distances < window), 0.0, -torch.inf)
        return {
            "attention_mask": mask[None, None],
            "position_embeddings": self.rotary(rows, positions[None]),
        }

    def step(self, tokens, states):
        """Takes a state for every token but the last. Gives them with the head's own for the last,
        and the next token's logits by the model's ids, with -inf for those that the head lacks."""
        following, output = self(self.batch(tokens[1:]), states)
        logits = self.logits(output[0, -1])
        if self.token_ids is not None:
            lacking = torch.full([self.target.config.vocab_size], -torch.inf)
            logits = lacking.index_copy(0, self.token_ids, logits)
        return torch.cat([states, following[:, -1:]], dim=1), logits.numpy()

    def randomised(self):
        families.randomise(self.eval().requires_grad_(False), seed=1)
        return self


class Eagle(Head):
    """One Llama or Qwen block, whose settings differ from the model's wherever they may."""

    def __init__(self, target, family="Llama", **block):
        settings = {
            "vocab_size": target.config.vocab_size,
            "hidden_size": target.config.hidden_size,
            "num_hidden_layers": 1,
            "intermediate_size": 128,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rms_norm_eps": 0.05,
            "rope_parameters": families.rope(rope_theta=90.0),
        }
        config_class = getattr(transformers, f"{family}Config")
        super().__init__(target, support.small_config(config_class, **settings | block))
        self.config._attn_implementation = "eager"
        whole = getattr(transformers, f"{family}Model")(self.config)
        self.block, self.rotary = whole.layers[0], whole.rotary_emb
        self.norm_class, self.width = type(whole.norm), self.config.hidden_size

    def new_norm(self, width=None):
        return self.norm_class(width or self.width, eps=self.config.rms_norm_eps)

    def own_embedding(self):
        self.embed_tokens = nn.Embedding(self.config.vocab_size, self.width)

    def flat_settings(self, architecture):
        """As transformers 4 wrote them."""
        settings = self.config.to_diff_dict()
        rope = dict(settings.pop("rope_parameters"))
        settings["rope_theta"] = rope.pop("rope_theta")
        settings["rope_scaling"] = None if rope["rope_type"] == "default" else rope
        return settings | {"architectures": [architecture]}

    def speculators_settings(self, kind, architecture):
        verifier = {"name_or_path": "owner/model", "architectures": ["LlamaForCausalLM"]}
        return {
            "architectures": [architecture],
            "speculators_model_type": kind,
            "speculators_config": {"algorithm": kind, "verifier": verifier},
            "transformer_layer_config": self.config.to_diff_dict(),
        }

    def write(self, folder, settings, names, extra=None):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(settings, indent=2))
        support.write_tensors(folder, renamed(self.state_dict(), names) | (extra or {}))
        return folder


def renamed(tensors, prefixes):
    def rename(name):
        old = next((prefix for prefix in prefixes if name.startswith(prefix)), "")
        return prefixes.get(old, "") + name.removeprefix(old)

    return {rename(name): tensor for name, tensor in tensors.items()}


class Eagle2(Eagle):
    def __init__(self, target, layout, bias=True, layernorms=False, **block):
        super().__init__(target, **block)
        self.layout, self.layernorms = layout, layernorms
        self.fc = nn.Linear(2 * self.width, self.width, bias=bias)
        optional_norm = self.new_norm if layernorms else nn.Identity
        self.embedding_layernorm = optional_norm()
        self.block.input_layernorm = optional_norm()
        self.pre_lm_head_layernorm = optional_norm()
        if layout == "original":
            self.own_embedding()

    def randomised(self):
        super().randomised()
        if not self.layernorms:
            self.fc.weight /= 3  # nothing else keeps its states from growing with depth
        return self

    def forward(self, tokens, states):
        """The states that the next depth reads, and those that give logits."""
        rows = self.fc(torch.cat([self.embedding_layernorm(self.embed(tokens)), states], dim=-1))
        output = self.pre_lm_head_layernorm(self.block(rows, **self.places(rows)))
        return output, output

    def save(self, folder):
        has_bias = self.fc.bias is not None
        if self.layout == "speculators":
            settings = self.speculators_settings("eagle", "EagleSpeculator")
            settings |= {"fusion_bias": has_bias, "layernorms": self.layernorms}
            return self.write(folder, settings, {"fc.": "fusion_fc.", "block.": "transformer."})
        settings = self.flat_settings(type(self.config).__name__.replace("Config", "ForCausalLM"))
        settings |= {} if has_bias else {"bias": False}
        settings |= {"qkv_bias": True} if self.config.model_type == "qwen2" else {}
        table = {"layers.0.self_attn.rotary_emb.inv_freq": self.rotary.inv_freq}
        return self.write(folder, settings, {"block.": "layers.0."}, table)


class Eagle3(Eagle):
    SWITCHES = ("norm_before_residual", "norm_before_fc", "fc_norm", "norm_output")

    def __init__(self, target, layout, switches=(), taps=None, own=("lm_head", "d2t"), **block):
        """Tap n is what enters layer n."""
        super().__init__(target, **block)
        self.layout, self.switches, self.named_taps = layout, set(switches), taps
        layers, tap_width = target.config.num_hidden_layers, target.config.hidden_size
        self.taps = taps or [2, layers // 2, layers - 3]
        self.fc = nn.Linear(len(self.taps) * tap_width, self.width, bias=False)
        if "norm_before_fc" in switches:
            self.input_norm = self.new_norm(self.fc.in_features)
        if "fc_norm" in switches:
            self.fc_norm = nn.ModuleList(self.new_norm(tap_width) for _ in self.taps)
        attention = self.block.self_attn
        for name in ("q_proj", "k_proj", "v_proj"):
            narrow = getattr(attention, name)
            wide = nn.Linear(2 * self.width, narrow.out_features, bias=narrow.bias is not None)
            setattr(attention, name, wide)
        self.block.hidden_norm, self.norm = self.new_norm(), self.new_norm()
        self.draft_vocabulary = DRAFT_VOCABULARY if "d2t" in own else self.config.vocab_size
        if "lm_head" in own:
            self.lm_head = nn.Linear(self.width, self.draft_vocabulary, bias=False)
        if "embed_tokens" in own:
            self.own_embedding()
        if "d2t" in own:
            order = torch.randperm(
                self.config.vocab_size, generator=torch.Generator().manual_seed(0)
            )
            self.token_ids = order[:DRAFT_VOCABULARY].sort().values

    def states(self, tokens):
        trunk, entering = self.target.model, []
        hooks = [
            stage.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0]))
            for stage in (*trunk.layers, trunk.norm)
        ]
        trunk(tokens, use_cache=False)
        for hook in hooks:
            hook.remove()
        taps = [entering[layer] for layer in self.taps]
        if "fc_norm" in self.switches:
            taps = [norm(tap) for norm, tap in zip(self.fc_norm, taps, strict=True)]
        joined = torch.cat(taps, dim=-1)
        return self.fc(self.input_norm(joined) if "norm_before_fc" in self.switches else joined)

    def forward(self, tokens, states):
        block = self.block
        normed = block.hidden_norm(states)
        pairs = torch.cat([block.input_layernorm(self.embed(tokens)), normed], dim=-1)
        residual = normed if "norm_before_residual" in self.switches else states
        rows = residual + block.self_attn(pairs, **self.places(pairs))[0]
        rows = rows + block.mlp(block.post_attention_layernorm(rows))
        output = self.norm(rows)
        return output if "norm_output" in self.switches else rows, output

    def save(self, folder):
        taps_key = "eagle_aux_hidden_state_layer_ids"
        tap_width = self.target.config.hidden_size
        settings = dict.fromkeys(self.switches, True) | {"draft_vocab_size": self.draft_vocabulary}
        if tap_width != self.width:
            settings["target_hidden_size"] = tap_width
        maps = {}
        if self.token_ids is not None:
            maps["d2t"] = self.token_ids - torch.arange(DRAFT_VOCABULARY)
            maps["t2d"] = torch.isin(torch.arange(self.config.vocab_size), self.token_ids)
        if self.layout == "speculators":
            unset = dict.fromkeys(self.SWITCHES, False) | {"target_hidden_size": None}
            settings = unset | settings | {taps_key: self.named_taps}
            settings |= self.speculators_settings("eagle3", "Eagle3Speculator")
            return self.write(folder, settings, {"block.": "layers.0."}, maps)
        if self.layout == "specforge":
            settings |= self.flat_settings("LlamaForCausalLMEagle3")
            if self.named_taps:  # it numbers the layers whose outputs it takes
                ids = [tap - 1 for tap in self.named_taps]
                settings["eagle_config"] = {taps_key: ids, "use_aux_hidden_state": True}
        elif self.layout == "nested":  # where TensorRT-LLM reads the switches
            settings |= self.flat_settings("LlamaForCausalLMEagle3")
            settings["eagle_config"] = {
                taps_key: self.named_taps,
                "use_aux_hidden_state": bool(self.taps),
                "norm_before_fc": settings.pop("norm_before_fc", False),
                "return_hidden_post_norm": settings.pop("norm_output", False),
            }
            return self.write(folder, settings, {"block.": "layers.0."}, maps)
        else:
            settings |= self.flat_settings("LlamaForCausalLM")
            settings |= {taps_key: self.named_taps} if self.named_taps else {}
        return self.write(folder, settings, {"block.": "midlayer."}, maps)


class LastStateEagle3(Eagle3):
    """With use_aux_hidden_state false, as vLLM runs it. With `plain`, as Model-Optimizer now trains
    it: an ordinary block, which never sees the token."""

    states = Head.states

    def __init__(self, target, layout, plain=False):
        super().__init__(target, layout)
        self.plain, self.taps = plain, []
        del self.fc
        if plain:
            self.block = type(self.block)(self.config, 0)

    def forward(self, tokens, states):
        if not self.plain:
            return super().forward(tokens, states)
        rows = self.block(states, **self.places(states))
        return rows, self.norm(rows)


class Mtp(Head):
    """transformers' MtpLayer, around a block like the model's last one."""

    def __init__(self, target, own=()):
        super().__init__(target, target.config)
        trunk, config = target.model, target.config
        self.is_qwen = config.model_type.startswith("qwen")
        index = config.num_hidden_layers - 1
        self.layer = MtpLayer(config, type(trunk.layers[index]), type(trunk.norm), index)
        if "embed_tokens" in own:
            self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        if "lm_head" in own:
            self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)

    def rotary(self, rows, positions):
        has_axes = self.config.model_type.startswith("qwen3_5")  # an image's too
        axes = positions.expand(3, 1, -1) if has_axes else positions
        return self.target.model.rotary_emb(rows, axes)

    def forward(self, tokens, states):
        places = self.places(states)
        turns, mask = places["position_embeddings"], places["attention_mask"]
        output = self.layer(self.embed(tokens), states, turns, mask, None, None)
        return output, output

    def save(self, folder):
        """With the model."""
        support.save_pretrained(self.target, folder)
        root = f"model.layers.{self.config.num_hidden_layers}."
        names = {
            "layer.mtp_block.": root,
            "layer.post_norm.": f"{root}shared_head.norm.",
            "layer.": root,
            "embed_tokens.": f"{root}embed_tokens.",
            "lm_head.": f"{root}shared_head.head.",
        }
        count = "mtp_num_hidden_layers" if self.is_qwen else "num_nextn_predict_layers"
        own = renamed(with_experts_apart(self.state_dict()), QWEN_NAMES if self.is_qwen else names)
        support.edit_tensors(folder, lambda tensors: tensors | own)
        support.edit_json(folder / "config.json", **{count: 1})
        return folder


class NemotronMtp(Head):
    """As vLLM defines it: a layer of attention that starts with the fusion, and a layer of experts
    that ends with an RMS norm."""

    def __init__(self, target):
        super().__init__(target, copy.copy(target.config))
        self.config.layers_block_type = [families.FULL, "moe"]
        block, width = type(target.model.layers[0]), self.config.hidden_size
        first, last = self.layers = nn.ModuleList(block(self.config, i) for i in range(2))
        first.eh_proj = nn.Linear(2 * width, width, bias=False)
        first.enorm, first.hnorm, last.final_layernorm = (
            nn.RMSNorm(width, self.config.layer_norm_epsilon) for _ in range(3)
        )

    def rotary(self, *_):
        return None

    def forward(self, tokens, states):
        first, last = self.layers
        rows = first.eh_proj(torch.cat([first.enorm(self.embed(tokens)), first.hnorm(states)], -1))
        rows = first(rows, attention_mask=self.places(rows)["attention_mask"])
        output = last.final_layernorm(last(rows))
        return output, output

    def save(self, folder):
        """With the model."""
        support.save_pretrained(self.target, folder)
        own = with_experts_apart(self.state_dict(prefix="mtp."))
        support.edit_tensors(folder, lambda tensors: tensors | own)
        support.edit_json(folder / "config.json", num_nextn_predict_layers=1)
        return folder


def with_experts_apart(tensors):
    """As they are published. transformers stacks them."""
    apart = {}
    for name, tensor in tensors.items():
        root, is_stack, last = name.partition(".experts.")
        if not is_stack:
            apart[name] = tensor
            continue
        parts = last.removesuffix("_proj").split("_")
        for expert, joined in enumerate(tensor):
            for part, weights in zip(parts, joined.chunk(len(parts)), strict=True):
                apart[f"{root}.experts.{expert}.{part}_proj.weight"] = weights
    return apart
