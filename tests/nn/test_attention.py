import itertools
from typing import get_args

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prediff.nn.attention import CuboidAttention, SeparateGlobalAttention
from prediff.nn.cuboids import Cuboid, Pattern, pattern_cuboids

WIDTH, HEADS = 8, 2


def cuboid_and_place(index, length, size, strategy, shift):
    size = min(size or length, length)
    before = shift % size if size < length else 0
    if strategy == "local":
        return divmod(index + before, size)
    count = -(-(length + before) // size)
    return divmod(index + before, count)[::-1]


def plain_masked_attention(layer, tokens, global_vectors):
    """One softmax over all tokens and global vectors, with a mask built pair by pair."""
    cuboid, volume = layer.cuboid, tokens.shape[1:4]
    homes = [
        list(
            map(
                cuboid_and_place,
                index,
                volume,
                cuboid.size,
                cuboid.strategy,
                cuboid.shift,
                strict=True,
            )
        )
        for index in itertools.product(*map(range, volume))
    ]
    everything = torch.cat([tokens.flatten(1, 3), global_vectors], dim=1)
    bias = torch.zeros(HEADS, everything.shape[1], everything.shape[1])
    for (i, one), (j, other) in itertools.product(enumerate(homes), repeat=2):
        if all(a[0] == b[0] for a, b in zip(one, other, strict=True)):
            offsets = [a[1] - b[1] + r for a, b, r in zip(one, other, layer.reach, strict=True)]
            bias[:, i, j] = layer.position_bias[:, *offsets]
        else:
            bias[:, i, j] = -torch.inf
    query, key, value = layer.qkv(everything).unflatten(-1, (3, HEADS, -1)).unbind(2)
    scores = torch.einsum("bihd,bjhd->bhij", query, key) / (WIDTH / HEADS) ** 0.5 + bias
    return layer.output(torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), value).flatten(2))


def check_against_plain_attention(cuboid, volume, vectors):
    torch.manual_seed(0)
    layer = CuboidAttention(WIDTH, HEADS, cuboid)
    torch.nn.init.normal_(layer.position_bias)
    tokens, global_vectors = torch.randn(2, *volume, WIDTH), torch.randn(2, vectors, WIDTH)
    expected = plain_masked_attention(layer, tokens, global_vectors)
    for tracked in (False, True):  # Small cuboids take another path for their gradient.
        with torch.set_grad_enabled(tracked):
            output, update = layer(tokens, global_vectors if vectors else None)
        joined = torch.cat([output.flatten(1, 3), update if vectors else global_vectors], dim=1)
        torch.testing.assert_close(joined, expected)


@torch.no_grad()
def test_separate_global_projections_share_one_softmax():
    layer = SeparateGlobalAttention(WIDTH, HEADS, Cuboid((1, 1, 2)))
    tokens, vectors = torch.randn(2, 3, WIDTH), torch.randn(2, 4, WIDTH)

    def attend(inputs, own, across, others, others_across, mask):
        (q, k, v), (asking, _, _), (_, other_k, other_v) = (
            each.unflatten(-1, (3, HEADS, -1)).movedim(1, 3).unbind(1)
            for each in (own(inputs), across(inputs), others_across(others))
        )
        scores = torch.cat([q @ k.mT + mask, asking @ other_k.mT], -1) / (WIDTH / HEADS) ** 0.5
        return (scores.softmax(-1) @ torch.cat([v, other_v], 2)).transpose(1, 2).flatten(2)

    apart = torch.block_diag(torch.ones(2, 2), torch.ones(1, 1)).log()  # The last one is padded.
    local = attend(tokens, layer.qkv, layer.tokens_across, vectors, layer.vectors_across, apart)
    wide = attend(vectors, layer.vectors_own, layer.vectors_across, tokens, layer.tokens_across, 0)
    output, update = layer(tokens[:, None, None], vectors)
    torch.testing.assert_close(output[:, 0, 0], layer.output(local))
    torch.testing.assert_close(update, layer.vectors_output(wide))


def triples(element):
    return st.tuples(element, element, element)


@given(
    st.builds(
        Cuboid,
        triples(st.none() | st.integers(1, 4)),
        triples(st.sampled_from(["local", "dilated"])),
        triples(st.integers(0, 3)),
    ),
    triples(st.integers(1, 6)),
    st.integers(0, 2),
)
def test_any_cuboid_equals_masked_attention(cuboid, volume, vectors):
    check_against_plain_attention(cuboid, volume, vectors)


@pytest.mark.parametrize("pattern", get_args(Pattern))
@pytest.mark.parametrize("vectors", [0, 2])
def test_named_patterns_equal_masked_attention(pattern, vectors):
    for cuboid in pattern_cuboids(pattern):
        check_against_plain_attention(cuboid, (3, 5, 7), vectors)


@pytest.mark.parametrize("pattern", ["axial", "divided", "local_dilated"])
def test_these_patterns_join_every_token_to_every_other(pattern):
    tokens = output = torch.randn(1, 3, 8, 8, WIDTH, requires_grad=True)
    for cuboid in pattern_cuboids(pattern):
        output, _ = CuboidAttention(WIDTH, HEADS, cuboid)(output)
    output[0, 0, 0, 0].sum().backward()
    assert (tokens.grad.abs().sum(-1) > 0).all()
