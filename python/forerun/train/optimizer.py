"""Muon for the matrices, and Adam for the gains. PyTorch's own Muon works in BF16, which most
processors run very slowly."""

from typing import Any

import torch
from torch import Tensor

from .head import Head

MATRIX_RATE = 0.012
GAIN_RATE = 0.01
MOMENTUM = 0.9
WEIGHT_DECAY = 0.02
WARM_UP_STEPS = 10
COOLING_SHARE = 0.7
QUINTIC = (3.4445, -4.7750, 2.0315)  # Keller Jordan's, for five steps of Newton and Schulz


def flatten_by_iteration(wide: Tensor) -> Tensor:
    a, b, c = QUINTIC
    x = wide / (wide.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def flatten_by_eigenvalues(wide: Tensor) -> Tensor:
    """The same function of each singular value, in a third of the arithmetic."""
    a, b, c = QUINTIC
    x = wide / (wide.norm() + 1e-12)
    squares, vectors = torch.linalg.eigh(x @ x.T)
    squares, gain = squares.clamp(0, 1), torch.ones_like(squares)
    for _ in range(5):
        factor = a + b * squares + c * squares**2
        squares, gain = squares * factor**2, gain * factor
    return (vectors * gain) @ vectors.T @ x


def flatten(update: Tensor) -> Tensor:
    """Brings the singular values near 1."""
    method = flatten_by_iteration if update.is_cuda else flatten_by_eigenvalues
    rows, columns = update.shape
    return method(update) if rows <= columns else method(update.T).T * (rows / columns) ** 0.5


class Optimizer:
    def __init__(self, head: Head) -> None:
        self.matrices = [p for p in head.parameters() if p.dim() == 2]
        self.momenta = [torch.zeros_like(p) for p in self.matrices]
        self.gains = torch.optim.Adam([p for p in head.parameters() if p.dim() == 1])

    def step(self, number: int, steps: int) -> None:
        pace = min(1, (number + 1) / WARM_UP_STEPS, (1 - number / steps) / COOLING_SHARE)
        self.gains.param_groups[0]["lr"] = GAIN_RATE * pace
        self.gains.step()
        self.gains.zero_grad()
        with torch.no_grad():
            for matrix, momentum in zip(self.matrices, self.momenta, strict=True):
                momentum.mul_(MOMENTUM).add_(matrix.grad)
                update = flatten(matrix.grad.add(momentum, alpha=MOMENTUM))
                matrix.mul_(1 - MATRIX_RATE * pace * WEIGHT_DECAY)
                matrix.sub_(update, alpha=MATRIX_RATE * pace)
                matrix.grad = None

    def state(self) -> dict[str, Any]:
        return {"momenta": self.momenta, "gains": self.gains.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.momenta = state["momenta"]
        self.gains.load_state_dict(state["gains"])
