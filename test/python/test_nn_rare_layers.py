"""Bags, bilinear and random layers, and normalised weights, against PyTorch."""

import pytest
import torch

import oneflow as flow
from op_table.compare import assert_same_distribution
from twins import assert_same, assert_twin_calls, leaf, random_twins

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
INDICES = torch.tensor([1, 4, 4, 2, 0, 2, 5, 3])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": -4, "include_last_offset": True, "max_norm": 0.5}], ids=str
)
def test_embedding_bag_matches_pytorch(mode, options, device):
    twins = random_twins(lambda nn: nn.EmbeddingBag(6, 3, mode=mode, **options), device)
    offsets, weights = torch.tensor([0, 3, 3, 4, 8]), leaf(8) if mode == "sum" else None
    assert_twin_calls(*twins, INDICES, offsets, weights, device=device, tolerance=1e-6)
    assert_twin_calls(*twins, INDICES.view(2, 4), device=device, tolerance=1e-6)


def test_embedding_bag_refuses_bad_offsets():
    layer, indices = flow.nn.EmbeddingBag.from_pretrained(flow.ones(6, 3)), flow.arange(4)
    assert not layer.weight.requires_grad
    for offsets in ([1, 2], [0, 3, 2], [0, 5]):
        with pytest.raises(RuntimeError, match="offsets must rise"):
            layer(indices, flow.tensor(offsets))
    with pytest.raises(ValueError, match="no offsets"):
        layer(indices)


def test_bilinear_matches_pytorch(device):
    twins = random_twins(lambda nn: nn.Bilinear(3, 4, 2), device)
    for batch in ((), (2, 5)):
        assert_twin_calls(*twins, leaf(*batch, 3), leaf(*batch, 4), device=device)


@pytest.mark.parametrize(
    "draw",
    [
        lambda nn, x: nn.Dropout3d(0.3)(x).std((2, 3, 4)),
        lambda nn, x: nn.Dropout3d(0.3)(x.flatten(0, 1)).mean((1, 2, 3)),
        lambda nn, x: nn.AlphaDropout(0.3)(x).mean(-1),
        lambda nn, x: nn.FeatureAlphaDropout(0.3)(x).mean(-1),
        lambda nn, x: nn.RReLU(0.1, 0.6, inplace=True)(x - 1.5),
        lambda nn, x: nn.RReLU().eval()(x - 1.5),
        lambda nn, x: nn.functional.gumbel_softmax(x, 0.5)[..., 0],
        lambda nn, x: nn.functional.gumbel_softmax(x, hard=True)[..., 0],
    ],
)
def test_random_layers_have_pytorchs_distribution(draw, device):
    results = []
    for library, place in ((flow, device), (torch, "cpu")):
        library.manual_seed(0)
        x = library.tensor([1.0, 2.0], device=place).repeat(100, 100, 1, 1, 1)
        results.append((draw(library.nn, x) * 997).round())
    assert_same_distribution(*results)


@pytest.mark.parametrize(
    ("kind", "layer", "options"),
    [
        ("weight", "Conv1d", {}),
        ("weight", "Conv1d", {"dim": 2}),
        ("weight", "Conv1d", {"dim": None}),
        ("spectral", "Conv1d", {"n_power_iterations": 2}),
        ("spectral", "ConvTranspose1d", {}),
    ],
)
def test_normalised_weights_match_pytorch(kind, layer, options, device):
    def build(nn):
        return getattr(nn.utils, f"{kind}_norm")(getattr(nn, layer)(3, 4, 2), **options)

    ours, theirs = random_twins(build, device)
    for training in (True, True, False):
        assert_twin_calls(
            ours.train(training), theirs.train(training), leaf(2, 3, 5), device=device
        )
        assert_same(ours.state_dict(), theirs.state_dict(), 1e-9)
    for library, module in ((flow, ours), (torch, theirs)):
        getattr(library.nn.utils, f"remove_{kind}_norm")(module)
    assert_same(ours.state_dict(), theirs.state_dict(), 1e-9)
    assert_twin_calls(ours, theirs, leaf(2, 3, 5), device=device)


def test_parameters_go_to_a_vector_and_back(device):
    twins = random_twins(lambda nn: nn.Linear(3, 2), device)
    for library, module in zip((flow, torch), twins, strict=True):
        vector = library.nn.utils.parameters_to_vector(module.parameters())
        library.nn.utils.vector_to_parameters(vector.flip(0), module.parameters())
    assert_same(*(module.state_dict() for module in twins))
