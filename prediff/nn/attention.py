"""Cuboid attention (Gao et al. 2022, "Earthformer"), for every network in the project."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from prediff.nn.cuboids import Cuboid, Partition

WHOLE_AXIS_REACH = 15  # Along a whole axis, larger offsets share the last bias.
FEW_KEYS = 16  # With so few, torch's own attention has an 8 times slower gradient on a CPU.


class _Attention(nn.Module):
    """Padding is masked, and each head has a learned bias for each offset within the cuboid."""

    def __init__(self, width: int, heads: int, cuboid: Cuboid) -> None:
        super().__init__()
        self.heads, self.cuboid = heads, cuboid
        self.reach = [WHOLE_AXIS_REACH if size is None else size - 1 for size in cuboid.size]
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.position_bias = nn.Parameter(torch.zeros(heads, *(2 * r + 1 for r in self.reach)))

    def _project(self, tokens: Tensor, first: int = 0, stop: int = 3) -> tuple[Tensor, ...]:
        """Some of the query, key and value, each (cuboid, head, token, channel)."""
        rows = slice(first * tokens.shape[-1], stop * tokens.shape[-1])
        # On a strided view, a linear layer copies its weights once for each cuboid.
        parts = F.linear(tokens.contiguous(), self.qkv.weight[rows], self.qkv.bias[rows])
        return self._split_heads(parts, stop - first)

    def _split_heads(self, parts: Tensor, count: int) -> tuple[Tensor, ...]:
        return rearrange(parts, "n k (p h d) -> p n h k d", p=count, h=self.heads).unbind()

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        mask = None if bias is None else bias.to(query.dtype)
        if query.is_cpu and query.requires_grad and key.shape[2] <= FEW_KEYS and mask is not None:
            attended = (query @ key.mT * query.shape[-1] ** -0.5 + mask).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, mask)
        return rearrange(attended, "n h k d -> n k (h d)")

    def _attend_in_cuboids(
        self, query: Tensor, pairs: Sequence[Tensor], bias: Tensor, shared: Sequence[Tensor]
    ) -> Tensor:
        """`pairs` are each cuboid's keys and values, and `shared` any of global vectors."""
        if shared:
            count = len(query) // len(shared[0])
            pairs = [
                torch.cat([part, repeat(extra, "b h g d -> (b n) h g d", n=count)], dim=2)
                for part, extra in zip(pairs, shared, strict=True)
            ]
            bias = F.pad(bias, (0, shared[0].shape[2]))
        return self.output(self._attend(query, pairs[0], pairs[1], bias))

    def _offset_bias(self, queries: list[int], keys: list[int], later: int = 0) -> Tensor:
        """The bias (1, head, query, key) for cuboids of these sizes, the first `later` in time."""
        device = self.position_bias.device
        asking, asked = (
            torch.cartesian_prod(*(torch.arange(n, device=device) for n in size)).T
            for size in (queries, keys)
        )
        asking[0] += later
        time, row, column = (
            (one[:, None] - other).clamp(-reach, reach) + reach
            for one, other, reach in zip(asking, asked, self.reach, strict=True)
        )
        return self.position_bias[None, :, time, row, column]


class CuboidAttention(_Attention):
    """Attention within cuboids of tokens (batch, time, row, column, channel), of any extent.

    Global vectors (batch, vector, channel), if given, are seen by every cuboid and see every token.
    A call returns the update of the tokens and that of the vectors, each shaped as its input.

    Args:
        width: Channels of a token.
        heads: Attention heads, which must divide `width`.
        cuboid: How tokens are grouped.

    Example:
        >>> attention = CuboidAttention(16, 2, Cuboid((None, 4, 4)))
        >>> attention(torch.zeros(1, 3, 10, 6, 16))[0].shape
        torch.Size([1, 3, 10, 6, 16])
    """

    def forward(
        self, tokens: Tensor, global_vectors: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        partition = Partition(self.cuboid, tokens.shape[1:4])
        cuboids = partition.split(tokens)
        query, *pairs = self._project(cuboids)
        bias = self._offset_bias(partition.size, partition.size)
        if (padding := _padding(partition, tokens)) is not None:
            bias = bias + padding

        shared: list[Tensor] = []
        if global_vectors is not None:
            if padding is not None:
                padding = F.pad(
                    padding.reshape(len(tokens), 1, 1, -1), (0, global_vectors.shape[1])
                )
            (query, *pairs), shared, global_vectors = self._exchange(
                cuboids, (query, *pairs), global_vectors, padding
            )
        return partition.merge(self._attend_in_cuboids(query, pairs, bias, shared)), global_vectors

    def _exchange(
        self, cuboids: Tensor, own: Sequence[Tensor], vectors: Tensor, padding: Tensor | None
    ) -> tuple[Sequence[Tensor], list[Tensor], Tensor]:
        """The tokens' query, key and value; the vectors' key and value; and the vectors' update."""
        query, *shared = self._project(vectors)
        return own, shared, self.output(self._attend_to_all(query, own[1:], shared, padding))

    def _attend_to_all(
        self, query: Tensor, pairs: Sequence[Tensor], own: Sequence[Tensor], padding: Tensor | None
    ) -> Tensor:
        keys, values = (
            torch.cat([rearrange(part, "(b n) h k d -> b h (n k) d", b=len(query)), extra], dim=2)
            for part, extra in zip(pairs, own, strict=True)
        )
        return self._attend(query, keys, values, padding)


class SeparateGlobalAttention(CuboidAttention):
    """As in the released Earthformer, tokens and vectors have projections for each other's sake."""

    def __init__(self, width: int, heads: int, cuboid: Cuboid) -> None:
        super().__init__(width, heads, cuboid)
        self.tokens_across = nn.Linear(width, 3 * width)
        self.vectors_across = nn.Linear(width, 3 * width)
        self.vectors_own = nn.Linear(width, 3 * width)
        self.vectors_output = nn.Linear(width, width)

    def _exchange(
        self, cuboids: Tensor, own: Sequence[Tensor], vectors: Tensor, padding: Tensor | None
    ) -> tuple[Sequence[Tensor], list[Tensor], Tensor]:
        tokens_across = self._split_heads(self.tokens_across(cuboids), 3)
        vectors_across = self._split_heads(self.vectors_across(vectors), 3)
        vectors_own = self._split_heads(self.vectors_own(vectors), 3)
        own, shared = _with_two_queries(own, tokens_across[0], vectors_across[1:])
        (query, *pair), seen = _with_two_queries(vectors_own, vectors_across[0], tokens_across[1:])
        return own, shared, self.vectors_output(self._attend_to_all(query, seen, pair, padding))


def _with_two_queries(
    own: Sequence[Tensor], across: Tensor, others: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """One softmax over `own` keys, asked by their query, and those of `others`, asked by `across`.

    The queries are joined, and each key is zero where the other query lies.
    """
    size = across.shape[-1]
    query = torch.cat([own[0], across], dim=-1) * 2**0.5  # Attention scales by the joined width.
    return [query, F.pad(own[1], (0, size)), own[2]], [F.pad(others[0], (size, 0)), others[1]]


class CuboidCrossAttention(_Attention):
    """Future tokens attend to the past `memory` in their own cuboid, which must span all time.

    Both are (batch, time, row, column, channel), and the arguments are those of `CuboidAttention`.

    Example:
        >>> attention = CuboidCrossAttention(16, 2, Cuboid((None, 1, 1)))
        >>> attention(torch.zeros(1, 6, 4, 4, 16), torch.zeros(1, 3, 4, 4, 16), None).shape
        torch.Size([1, 6, 4, 4, 16])
    """

    def forward(self, tokens: Tensor, memory: Tensor, global_vectors: Tensor | None) -> Tensor:
        future, past = (Partition(self.cuboid, each.shape[1:4]) for each in (tokens, memory))
        (query,) = self._project(future.split(tokens), stop=1)
        pairs = self._project(past.split(memory), first=1)
        bias = self._offset_bias(future.size, past.size, later=memory.shape[1])
        if (padding := _padding(past, memory)) is not None:
            bias = bias + padding
        shared = () if global_vectors is None else self._project(global_vectors, first=1)
        return future.merge(self._attend_in_cuboids(query, pairs, bias, shared))


def _padding(partition: Partition, tokens: Tensor) -> Tensor | None:
    """A bias (cuboid, 1, 1, key) that hides the keys that are padding, if there are any."""
    if not partition.padded:
        return None
    real = partition.split(torch.ones_like(tokens[..., :1], dtype=torch.bool))
    return rearrange(torch.where(real, 0.0, -torch.inf), "n k 1 -> n 1 1 k")
