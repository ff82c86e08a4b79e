"""Drafts along recorded texts, as the engine would: the first step from the model's true states,
and each later one from the head's own."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .batches import Batch
from .head import Head, Level, attend

DEPTHS = 4
DEPTH_WEIGHT = 0.9
# A deeper step matters only where the head was right so far, so only the likeliest drafts go on.
SHARE_GOING_DEEPER = 0.4
# The engine needs to know which token wins more than how the unlikely ones share the rest.
TEACHER_TEMPERATURE = 0.7
STATE_WEIGHT = 1.0


class Draft:
    """A chain of guesses from each of a batch's rows, a depth at a time."""

    def __init__(self, head: Head, embedding: Tensor, batch: Batch) -> None:
        self.head, self.embedding, self.batch = head, embedding, batch
        self.depth = 0
        self.rows = torch.arange(len(batch.states), device=batch.states.device)
        self.stream = head.fuse(batch.states[:, : -head.shape.width])
        self.drafted: list[Level] = []
        self.queries, self.text = self._project()
        self._keep(batch.taught & (batch.rows_left > 0))
        self.queries = self.queries[self.rows]
        self._finish()

    def _project(self) -> tuple[Tensor, Level]:
        embedded = self.embedding[self.batch.next_tokens[self.rows + self.depth]].float()
        positions = self.batch.positions[self.rows] + self.depth
        return self.head.project(embedded, self.stream, positions)

    def _keep(self, kept: Tensor) -> None:
        self.rows, self.stream = self.rows[kept], self.stream[kept]
        self.drafted = [Level(level.keys[kept], level.values[kept]) for level in self.drafted]

    def _finish(self) -> None:
        lengths = self.batch.lengths
        starts = torch.tensor([0, *lengths], device=self.rows.device).cumsum(0)
        counts = torch.searchsorted(self.rows, starts).diff().tolist()

        def split(level: Level, sizes: list[int]) -> list[Level]:
            return list(map(Level, level.keys.split(sizes), level.values.split(sizes)))

        texts = split(self.text, lengths)
        drafted = [split(level, counts) for level in self.drafted]
        queries, rows = self.queries.split(counts), self.rows.split(counts)
        attended = [
            attend(queries[i], text, rows[i] - starts[i], [level[i] for level in drafted])
            for i, text in enumerate(texts)
        ]
        self.stream = self.head.finish(self.stream, torch.cat(attended))

    @property
    def aims(self) -> Tensor:
        """For each chain, the row whose final state it is now guessing."""
        return self.rows + self.depth + 1

    def true_states(self) -> Tensor:
        return self.batch.states[self.aims, -self.head.shape.width :]

    def go_deeper(self, wanted: Tensor) -> Tensor:
        """Feeds the text's next token to the wanted chains. Returns those that went on."""
        kept = wanted & (self.batch.rows_left[self.rows] > self.depth + 1)
        self._keep(kept)
        self.depth += 1
        self.queries, level = self._project()
        self.drafted.append(level)
        self._finish()
        return kept


def loss_of(head: Head, embedding: Tensor, output: Tensor, tokens: Tensor, batch: Batch) -> Tensor:
    """Distance from the model's final states, and from its opinion of `tokens`, which are sorted
    and include the batch's own."""
    draft = Draft(head, embedding, batch)
    output = output[tokens].float()
    scaled_output = output * head.state_scale
    opinions = (batch.states[:, -head.shape.width :] @ (output.T / TEACHER_TEMPERATURE)).softmax(-1)
    columns = torch.searchsorted(tokens, batch.next_tokens)
    chains = len(draft.rows)
    chance = torch.zeros(chains, device=tokens.device)
    total = torch.zeros((), device=tokens.device)
    for depth in range(DEPTHS):
        state = head.state(draft.stream)
        logprobs = (state @ scaled_output.T).float().log_softmax(-1)
        distance = functional.smooth_l1_loss(
            state.float(), draft.true_states() / head.state_scale, reduction="sum"
        )
        loss = STATE_WEIGHT * distance / state.shape[1] - (opinions[draft.aims] * logprobs).sum()
        total = total + DEPTH_WEIGHT**depth * loss / max(chains, 1)
        if depth + 1 == DEPTHS or len(chance) == 0:
            break
        chance = chance + logprobs.detach().gather(1, columns[draft.aims, None])[:, 0]
        chance = chance[draft.go_deeper(chance >= chance.quantile(1 - SHARE_GOING_DEEPER))]
    return total


@dataclass
class Acceptance:
    """On held-out answers, counting a guess as right if it is the text's next token."""

    drafts: int = 0
    right: tuple[int, ...] = (0,) * DEPTHS  # chains that were right as far as each depth
    among_eight: int = 0

    @property
    def tokens_per_pass(self) -> float:
        return 1 + sum(self.right) / max(self.drafts, 1)

    def __str__(self) -> str:
        drafts = max(self.drafts, 1)
        return (
            f"first guess {self.right[0] / drafts:.1%},"
            f" one of eight {self.among_eight / drafts:.1%},"
            f" {self.tokens_per_pass:.2f} tokens a pass with a chain of {DEPTHS}"
        )


def measure(
    head: Head, embedding: Tensor, output: Tensor, tokens: Tensor, batches: list[Batch]
) -> Acceptance:
    drafts, among_eight, right = 0, 0, [0] * DEPTHS
    scaled_output = output[tokens].float() * head.state_scale
    with torch.no_grad():
        for batch in batches:
            draft = Draft(head, embedding, batch)
            drafts += len(draft.rows)
            for depth in range(DEPTHS):
                logits = head.state(draft.stream) @ scaled_output.T
                best = tokens[logits.topk(min(8, len(tokens))).indices]
                hits = best == batch.next_tokens[draft.aims, None]
                among_eight += int(hits.sum()) if depth == 0 else 0
                right[depth] += int(hits[:, 0].sum())
                if depth + 1 < DEPTHS:
                    draft.go_deeper(hits[:, 0])
    return Acceptance(drafts, tuple(right), among_eight)
