"""Where the backbone looks: the planned view, the busiest patches, and inner layers."""

import json
import math
from dataclasses import asdict

import pytest
import torch
import torchvision
from hypothesis import example, given, settings
from hypothesis import strategies as st

from oneclass.backbones import layers, saliency, view

MOST_PIXELS = 120_000_000


@st.composite
def sizes(draw):
    """Sides that are spread evenly over their orders of magnitude."""
    one = int(MOST_PIXELS ** draw(st.floats(0, 1)))
    other = int((MOST_PIXELS / one) ** draw(st.floats(0, 1)))
    return draw(st.permutations([one, other]))


@settings(max_examples=1500)
@given(
    detail=st.sampled_from(["fast", "normal", "fine"]),
    image_size=st.integers(1, 40).map(lambda patches: view.PATCH * patches),
    size=sizes(),
    busy=st.floats(0, 1),
)
@example(detail="normal", image_size=224, size=(1, 1), busy=0)
@example(detail="fine", image_size=224, size=(12_000, 10_000), busy=0)
@example(detail="fine", image_size=224, size=(MOST_PIXELS, 1), busy=1)
def test_any_image_gets_a_valid_view_at_a_bounded_cost(detail, image_size, size, busy):
    planned, base = view.plan(detail, image_size, size, busy), (image_size // view.PATCH) ** 2
    for look in planned.looks:
        assert 0 < look.patches <= math.prod(look.grid)
        assert look.patches % look.tiles == 0
        assert look.patches / look.tiles <= 1024
        assert math.prod(look.grid) <= 300 * base
        assert (look.grid[1] - look.grid[0]) * (size[0] - size[1]) >= 0  # lies as the image does
    assert min(planned.overview) >= 1
    # Without a dense look, the overview takes a pass through half of the network.
    overview = 0 if planned.looks[0].is_dense else math.prod(planned.overview) / 2
    cost = sum(look.patches for look in planned.looks) + overview
    # Whole rows of patches may add a tenth, and one row.
    assert cost <= 1.1 * {"fast": 1, "normal": 10, "fine": 28}[detail] * base + math.isqrt(base)
    assert view.View.from_json(json.loads(json.dumps(asdict(planned)))) == planned
    assert planned.describe(size)


@given(size=sizes(), busy=st.floats(0, 1))
def test_fast_costs_no_more_than_a_plain_look_at_the_default_size(size, busy):
    planned = view.plan("fast", 224, size, busy)
    (look,) = planned.looks
    assert look.patches + (0 if look.is_dense else math.prod(planned.overview) / 2) <= 1.1 * 256


def test_a_small_object_on_an_empty_ground_is_looked_at_more_closely():
    full, sparse = (view.plan("normal", 224, (1024, 1024), busy).looks[-1] for busy in (1, 0.15))
    assert full.is_dense and not sparse.is_dense
    assert sparse.grid[0] > 1.5 * full.grid[0]


def test_a_speck_on_an_empty_ground_is_chosen_with_its_surroundings():
    pixels = torch.full((1, 3, 8 * 14, 10 * 14), 0.5)
    pixels[..., 5 * 14 + 3, 7 * 14 + 9] = 0.3
    assert saliency.busiest(pixels, 14, 1, torch.arange(80)).tolist() == [[57]]
    around = [46, 47, 48, 56, 57, 58, 66, 67, 68]
    assert saliency.busiest(pixels, 14, 9, torch.arange(80)).tolist() == [around]


def test_ties_go_by_the_order_given_despite_rounding():
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(80, generator=generator)
    pixels = 100 / 255 + 1e-5 * torch.randn(2, 3, 8 * 14, 10 * 14, generator=generator)
    assert saliency.busiest(pixels, 14, 12, order).tolist() == [order[:12].tolist()] * 2


@pytest.mark.parametrize(
    "names", [["layer3", "layer1"], ["layer2", "layer2.0.downsample.0", "layer2.1", "conv1"]]
)
def test_inner_outputs_are_those_that_hooks_see_and_the_network_is_untouched(names):
    network, x, seen = torchvision.models.resnet18().eval(), torch.rand(2, 3, 32, 32), []
    modules = dict(network.named_modules())
    last, found = layers.outputs_of(network, x, names)
    early, same = layers.outputs_of(network, x, names, whole=False)
    torch.testing.assert_close((early, same), (list(found.values())[-1], found), rtol=0, atol=0)
    assert dict(network.named_modules()) == modules
    for name in names:
        modules[name].register_forward_hook(lambda module, inputs, output: seen.append(output))
    assert torch.equal(network(x), last)
    assert len(found) == len(names)  # the later pass added none
    torch.testing.assert_close(list(found.values()), seen, rtol=0, atol=0)
