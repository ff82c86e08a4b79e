"""An EAGLE-3 head, arranged to learn from little data. `checkpoint.py` folds it into the usual one.

The model's output matrix stays frozen behind a small square `readout`, so the head can name tokens
that it never saw in training."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_SIZE = 128
# Large, so that many of a key's channels hardly turn, and can find a repeat at any distance.
ROPE_THETA = 1e7
NORM_EPSILON = 1e-5
COMMON_DIRECTIONS = 2  # of the embedding, which all tokens share
MATCH_GAIN = 1.3


@dataclass(frozen=True)
class Shape:
    width: int
    taps: int

    @property
    def heads(self) -> int:
        return max(2, -(-self.width // HEAD_SIZE))

    @property
    def ffn_width(self) -> int:
        return 2 * self.width


@dataclass
class Level:
    """The keys and values of one depth of drafting, [row, head, channel]."""

    keys: Tensor
    values: Tensor


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    half = HEAD_SIZE // 2
    angles = positions[:, None, None] * ROPE_THETA ** (-torch.arange(half, device=x.device) / half)
    cos, sin = angles.cos(), angles.sin()
    low, high = x.split(half, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def attend(queries: Tensor, text: Level, rows: Tensor, drafted: list[Level]) -> Tensor:
    """Each query sees one text as far as its row, and then the guesses that led to it."""
    scale = HEAD_SIZE**-0.5
    scores = torch.einsum("qhc,khc->hqk", queries * scale, text.keys)
    ahead = torch.arange(len(text.keys), device=rows.device) > rows[:, None]
    own = [(queries * scale * level.keys).sum(-1).T[..., None] for level in drafted]
    weights = torch.cat([scores.masked_fill(ahead, -torch.inf), *own], -1).softmax(-1)
    mixed = torch.einsum("hqk,khc->qhc", weights[..., : len(text.keys)], text.values)
    for depth, level in enumerate(drafted):
        mixed = mixed + weights[..., len(text.keys) + depth].T[..., None] * level.values
    return mixed


class Head(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape, tap_scale: Tensor, state_scale: Tensor) -> None:
        """The scales are the usual sizes of each channel of the taps and of the final state."""
        super().__init__()
        width, inner = shape.width, shape.heads * HEAD_SIZE
        self.shape = shape
        self.register_buffer("tap_scale", tap_scale)
        self.register_buffer("state_scale", state_scale)
        self.fc = nn.Linear(shape.taps * width, width, bias=False)
        self.q_proj, self.k_proj, self.v_proj = (
            nn.Linear(2 * width, inner, bias=False) for _ in range(3)
        )
        self.o_proj = nn.Linear(inner, width, bias=False)
        self.gate_proj, self.up_proj = (
            nn.Linear(width, shape.ffn_width, bias=False) for _ in range(2)
        )
        self.down_proj = nn.Linear(shape.ffn_width, width, bias=False)
        self.readout = nn.Linear(width, width, bias=False)
        self.input_layernorm, self.hidden_norm, self.post_attention_layernorm, self.norm = (
            nn.RMSNorm(width, NORM_EPSILON) for _ in range(4)
        )
        self._initialise()

    def _initialise(self) -> None:
        width = self.shape.width
        with torch.no_grad():
            for layer in (self.q_proj, self.k_proj, self.v_proj, self.gate_proj, self.up_proj):
                nn.init.orthogonal_(layer.weight)
            self.fc.weight.mul_(0.5)
            self.fc.weight[:, -width:] += 0.5 * torch.eye(width)
            self.readout.weight.copy_(0.5 * torch.eye(width))
            self.down_proj.weight.zero_()
            # The new token reaches the stream only through attention, so most heads start by
            # looking at their own row, which equal queries and keys do, and fetching its token.
            own = (self.shape.heads + 1) // 2 * HEAD_SIZE
            self.k_proj.weight[:own] = self.q_proj.weight[:own]
            self.q_proj.weight[own:] *= 0.3
            self.v_proj.weight[:, width:] *= 0.3

    def start_copying(self, taps: Tensor, embedded: Tensor) -> None:
        """Points the other heads at earlier uses of the new token, whose rows hold what followed.

        Left to gradients, this takes more data than all the rest. The arguments are sample rows
        and their own tokens. A token's code goes in the stream's first channels and from there
        into the channels of a key that turn least."""
        width, half = self.shape.width, HEAD_SIZE // 2
        size = min(half, width // 4) // 2 * 2
        normed = functional.rms_norm(embedded, (width,))
        variances, directions = torch.linalg.eigh(normed.T @ normed / len(normed))
        distinct = slice(-size - COMMON_DIRECTIONS, -COMMON_DIRECTIONS)
        encode = directions[:, distinct] / (variances[distinct] + 1e-3).sqrt()
        first = (taps / self.tap_scale)[:, :width]
        ridge = first.T @ first + 0.01 * len(first) * torch.eye(width)
        decode = torch.linalg.solve(ridge, first.T @ (normed @ encode))
        slow = torch.cat([torch.arange(end - size // 2, end) for end in (half, HEAD_SIZE)])
        with torch.no_grad():
            self.fc.weight[:size] = 0
            self.fc.weight[:size, :width] = 0.6 * decode.T
            for head in range((self.shape.heads + 1) // 2, self.shape.heads):
                channels = head * HEAD_SIZE + slow
                self.q_proj.weight[channels] = MATCH_GAIN * functional.pad(encode.T, (0, width))
                self.k_proj.weight[channels] = MATCH_GAIN * torch.eye(2 * width)[width:][:size]

    def fuse(self, taps: Tensor) -> Tensor:
        return self.fc(taps / self.tap_scale)

    def project(self, embedded: Tensor, stream: Tensor, positions: Tensor) -> tuple[Tensor, Level]:
        joined = torch.cat([self.input_layernorm(embedded), self.hidden_norm(stream)], -1)
        queries, keys, values = (
            layer(joined).unflatten(-1, (-1, HEAD_SIZE))
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        return rotate(queries, positions), Level(rotate(keys, positions), values)

    def finish(self, stream: Tensor, attended: Tensor) -> Tensor:
        stream = stream + self.o_proj(attended.flatten(1))
        normed = self.post_attention_layernorm(stream)
        hidden = functional.silu(self.gate_proj(normed)) * self.up_proj(normed)
        return stream + self.down_proj(hidden)

    def state(self, stream: Tensor) -> Tensor:
        """Its guess at the model's next final state, in units of `state_scale`."""
        return self.readout(self.norm(stream))
