"""A tiny GPT, written as plain PyTorch scripts write it, trained beside PyTorch."""

import math

import pytest
import torch

import oneflow as flow
from twins import assert_same, copy_state, gradients, to_flow

VOCABULARY, CONTEXT, WIDTH, HEADS = 101, 32, 64, 2


def build_gpt(library):
    nn, F = library.nn, library.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH, bias=False)
            self.heads_in, self.heads_out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.mlp = nn.Sequential(
                nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
            )

        def forward(self, x):
            parts = self.heads_in(self.first_norm(x)).split(WIDTH, dim=2)
            heads = (part.view(*x.shape[:2], HEADS, -1).transpose(1, 2) for part in parts)
            mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.heads_out(mixed.transpose(1, 2).contiguous().view(x.shape))
            return x + self.mlp(self.second_norm(x))

    class Gpt(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Embedding(VOCABULARY, WIDTH)
            self.places = nn.Embedding(CONTEXT, WIDTH)
            self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
            self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
            self.tokens.weight = self.head.weight

        def forward(self, ids):
            places = library.arange(ids.size(1), device=ids.device)
            return self.head(self.blocks(self.tokens(ids) + self.places(places)))

    return Gpt()


def twin_gpts(device):
    torch.manual_seed(0)
    theirs, ours = build_gpt(torch), build_gpt(flow)
    copy_state(ours, theirs)
    return ours.to(device), theirs


def train(library, model, text, low):
    """Returns the losses, and the first step's gradients."""
    optimizer = library.optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.95))
    losses, first_grads = [], None
    for _ in range(8):
        with library.autocast(text.device.type, library.bfloat16, enabled=low):
            logits = model(text[:, :-1])
            targets = text[:, 1:].masked_fill(text[:, 1:] == 0, -1).view(-1)
            loss = library.nn.functional.cross_entropy(
                logits.view(-1, VOCABULARY), targets, ignore_index=-1
            )
        optimizer.zero_grad()
        loss.backward()
        first_grads = first_grads or {name: g.clone() for name, g in gradients(model).items()}
        library.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, first_grads


@pytest.mark.parametrize("low", [False, True], ids=["float32", "bfloat16"])
def test_training_follows_pytorchs(low, device):
    ours, theirs = twin_gpts(device)
    text = torch.randint(VOCABULARY, (3, CONTEXT + 1))
    our_losses, our_grads = train(flow, ours, to_flow(text, device), low)
    their_losses, their_grads = train(torch, theirs, text, low)
    assert our_losses == pytest.approx(their_losses, rel=1e-2 if low else 1e-4)
    assert our_losses[-1] < 0.8 * our_losses[0]
    for name, expected in their_grads.items():
        scale = expected.abs().max().item()
        assert_same(our_grads[name] / scale, expected / scale, 4e-2 if low else 1e-4)


def test_sampling_picks_among_the_likeliest_tokens(device):
    ours, theirs = twin_gpts(device)
    ids = flow.zeros(2, 1, dtype=flow.long, device=device)
    with flow.no_grad():
        for _ in range(4):
            logits = ours(ids)[:, [-1], :][:, -1, :] / 0.8
            best, _ = flow.topk(logits, 3)
            logits[logits < best[:, [-1]]] = -math.inf
            chosen = flow.multinomial(flow.nn.functional.softmax(logits, dim=-1), num_samples=1)
            allowed = theirs(torch.tensor(ids.tolist()))[:, -1].topk(3).indices.tolist()
            assert all(token in row for (token,), row in zip(chosen.tolist(), allowed, strict=True))
            ids = flow.cat((ids, chosen), dim=1)
