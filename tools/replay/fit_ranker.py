"""Fits the n-gram drafter's ranker to examples from `replay --examples`, and prints it as C."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass
class Examples:
    """Nodes of trees, each with the tokens that may follow it."""

    width: int
    node_features: Tensor  # [node, input]
    token_features: Tensor  # [token, input]
    counts: Tensor  # [node]
    firsts: Tensor  # [node], its first token
    labels: Tensor  # [node], which of its tokens followed, or -1


def read_examples(paths: list[Path]) -> Examples:
    node_features, token_features, counts, labels = [], [], [], []
    width = 0
    for path in paths:
        words = np.fromfile(path, np.int32)
        floats = words.view(np.float32)
        node_size, token_size, width = words[:3].tolist()
        at = 3
        while at < len(words):
            count, label = words[at : at + 2].tolist()
            start = at + 2 + node_size
            at = start + count * token_size
            node_features.append(floats[start - node_size : start])
            token_features.append(floats[start:at].reshape(count, token_size).astype(np.float16))
            counts.append(count)
            labels.append(label)
    sizes = torch.tensor(counts)
    return Examples(
        width,
        torch.from_numpy(np.stack(node_features)),
        torch.from_numpy(np.concatenate(token_features)),
        sizes,
        sizes.cumsum(0) - sizes,
        torch.tensor(labels),
    )


class Ranker:
    def __init__(self, examples: Examples) -> None:
        self.node = torch.nn.Linear(examples.node_features.shape[1], examples.width)
        self.token = torch.nn.Linear(examples.token_features.shape[1], examples.width, bias=False)
        self.output = torch.nn.Linear(examples.width, 1)
        torch.nn.init.constant_(self.output.bias, -4)
        self.layers = torch.nn.ModuleList([self.node, self.token, self.output])

    def loss(self, examples: Examples, nodes: Tensor) -> Tensor:
        """Cross-entropy, where "none of them" has a score of 0."""
        counts, labels = examples.counts[nodes], examples.labels[nodes]
        owners = torch.repeat_interleave(counts)
        firsts = counts.cumsum(0) - counts
        tokens = (examples.firsts[nodes] - firsts)[owners] + torch.arange(len(owners))
        hidden = self.node(examples.node_features[nodes])[owners]
        hidden = hidden + self.token(examples.token_features[tokens].float())
        scores = self.output(hidden.relu())[:, 0].clamp(max=20)
        totals = torch.ones(len(nodes)).index_add(0, owners, scores.exp())
        loss = totals.log().sum() - scores[(firsts + labels)[labels >= 0]].sum()
        return loss / len(nodes)


def fit(examples: Examples, steps: int) -> Ranker:
    torch.manual_seed(0)
    ranker = Ranker(examples)
    optimizer = torch.optim.AdamW(ranker.layers.parameters(), weight_decay=0.03)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        optimizer.zero_grad()
        ranker.loss(examples, torch.randint(len(examples.counts), (256,))).backward()
        optimizer.step()
        schedule.step()
    return ranker


def as_c(values: Tensor) -> str:
    if values.dim() == 0:
        return f"{values.item():.2f}F".replace("-0.00", "0.00")
    return "{" + ", ".join(map(as_c, values)) + "}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="+", type=Path)
    parser.add_argument("--steps", type=int, default=8000)
    arguments = parser.parse_args()
    examples = read_examples(arguments.examples)
    ranker = fit(examples, arguments.steps)
    ranker.layers.requires_grad_(False)
    sample = torch.randperm(len(examples.counts))[:20000]
    print(
        f"{len(examples.counts)} nodes, loss {ranker.loss(examples, sample):.4f}", file=sys.stderr
    )

    print("/* Written by tools/replay/fit_ranker.sh. */")
    print('#include "draft/ngram/features.h"\n')
    print("const fr_ranker FR_RANKER = {")
    print(f".node = {as_c(ranker.node.weight.T)},")
    print(f".token = {as_c(ranker.token.weight.T)},")
    print(f".bias = {as_c(ranker.node.bias)},")
    print(f".output = {as_c(ranker.output.weight[0])},")
    print(f".offset = {as_c(ranker.output.bias[0])},")
    print("};")


if __name__ == "__main__":
    main()
