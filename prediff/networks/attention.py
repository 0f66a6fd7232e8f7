"""Cuboid self-attention (Gao et al. 2022, "Earthformer"), for every network in the project."""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from prediff.networks.cuboids import Cuboid, Partition

WHOLE_AXIS_REACH = 15  # Along a whole axis, larger offsets share the last bias.


class CuboidAttention(nn.Module):
    """Attention within cuboids of tokens (batch, time, row, column, channel), of any extent.

    Padding is masked, and each head has a learned bias for each offset within the cuboid. Global
    vectors (batch, vector, channel), if given, are seen by every cuboid and see every token.
    """

    def __init__(self, width: int, heads: int, cuboid: Cuboid) -> None:
        super().__init__()
        self.heads, self.cuboid = heads, cuboid
        self.reach = [WHOLE_AXIS_REACH if size is None else size - 1 for size in cuboid.size]
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.position_bias = nn.Parameter(torch.zeros(heads, *(2 * r + 1 for r in self.reach)))

    def forward(
        self, tokens: Tensor, global_vectors: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        partition = Partition(self.cuboid, tokens.shape[1:4])
        query, key, value = self._project(partition.split(tokens))
        bias = self._offset_bias(partition.size).to(query.dtype)
        padding = None
        if partition.padded:
            real = partition.split(torch.ones_like(tokens[..., :1], dtype=torch.bool))
            padding = torch.zeros_like(real, dtype=query.dtype).masked_fill(~real, -torch.inf)
            bias = bias + rearrange(padding, "n k 1 -> n 1 1 k")

        if global_vectors is not None:
            batch = len(tokens)
            own_query, *own = self._project(global_vectors)
            all_keys, all_values = (
                torch.cat([rearrange(part, "(b n) h k d -> b h (n k) d", b=batch), extra], dim=2)
                for part, extra in zip((key, value), own, strict=True)
            )
            key, value = (
                torch.cat([part, repeat(extra, "b h g d -> (b n) h g d", n=len(part) // batch)], 2)
                for part, extra in zip((key, value), own, strict=True)
            )
            extend = (0, global_vectors.shape[1])
            bias = F.pad(bias, extend)
            if padding is not None:
                padding = F.pad(padding.reshape(batch, 1, 1, -1), extend)
            global_vectors = self._attend(own_query, all_keys, all_values, padding)

        return partition.merge(self._attend(query, key, value, bias)), global_vectors

    def _project(self, tokens: Tensor) -> tuple[Tensor, ...]:
        parts = rearrange(self.qkv(tokens), "n k (p h d) -> p n h k d", p=3, h=self.heads)
        return parts.unbind()

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        attended = F.scaled_dot_product_attention(query, key, value, bias)
        return self.output(rearrange(attended, "n h k d -> n k (h d)"))

    def _offset_bias(self, size: list[int]) -> Tensor:
        """The bias (1, head, query, key) for a cuboid of this size."""
        device = self.position_bias.device
        places = torch.cartesian_prod(*(torch.arange(n, device=device) for n in size))
        time, row, column = (
            (place[:, None] - place).clamp(-reach, reach) + reach
            for place, reach in zip(places.T, self.reach, strict=True)
        )
        return self.position_bias[None, :, time, row, column]
