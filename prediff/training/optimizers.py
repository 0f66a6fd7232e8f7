"""The optimisers that a config can name."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from prediff.hardware import has_fast_bfloat16

SMALLEST_MATRIX = 32
MOMENTUM = 0.95
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 5


def make_optimizers(network: nn.Module, name: str, weight_decay: float) -> list[Optimizer]:
    """With "muon", Muon takes the weight matrices and AdamW the rest. With "adamw" it takes all."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        is_matrix = parameter.ndim == 2 and min(parameter.shape) >= SMALLEST_MATRIX
        (matrices if is_matrix and name == "muon" else others).append(parameter)
    optimizers: list[Optimizer] = [Muon(matrices, weight_decay)] if matrices else []
    if others:
        optimizers.append(AdamW(others, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True))
    return optimizers


class Muon(Optimizer):
    """Orthogonalised momentum (Jordan et al. 2024), scaled to the size of AdamW's updates.

    It has the update and the state of `torch.optim.Muon`. That one takes matrices singly and always
    iterates in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, lr: float = 1e-3) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    by_shape[matrix.shape].append(matrix)
            for shape, matrices in by_shape.items():
                updates = _orthogonalise(self._nesterov(matrices)).to(matrices[0]).contiguous()
                size = 0.2 * math.sqrt(max(shape)) * group["lr"]
                torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(matrices, updates.unbind(), alpha=-size)

    def _nesterov(self, matrices: list[Any]) -> Tensor:
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        return torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix (batch, row, column) near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT.contiguous()).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    a, b, c = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
