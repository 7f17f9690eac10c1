"""The published methods' losses and updates."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrsynth.training.objectives.adversarial import AdversarialLoss
from mrsynth.training.objectives.mrgan import ImagePool, jitter
from Testing.support.plain_mrgan import PlainMRGAN
from Testing.support.training_data import random_batches, small_objective


def sigmoid(score):
    return 1 / (1 + math.exp(-score))


def test_least_squares():
    scores = torch.tensor([[0.5, 2.0], [0.25, -1.0]])  # real, then fake
    assert AdversarialLoss("least-squares").telling_apart(scores) == (0.25 + 1) / 2 + (0.0625 + 1) / 2
    assert AdversarialLoss("least-squares", 0.9).as_real(scores[1]) == pytest.approx((0.65**2 + 1.9**2) / 2)


def test_log_likelihood():
    loss, scores = AdversarialLoss("log-likelihood", 0.9), torch.tensor([[2.0], [-0.5]])
    assert loss.telling_apart(scores) == pytest.approx(-math.log(sigmoid(2)) - math.log(1 - sigmoid(-0.5)))
    assert loss.as_real(scores[1]) == pytest.approx(-math.log(sigmoid(-0.5)))
    assert loss.telling_apart(torch.tensor([[-200.0], [200.0]])) == 400


def test_mrgan_equals_the_plain_implementation():
    objective = small_objective("mrgan").double()
    plain = PlainMRGAN(objective)
    for _ in range(3):
        batches = random_batches(objective, count=2)
        batches = {pool: {name: one.double() for name, one in batch.items()} for pool, batch in batches.items()}
        objective.run = lambda network, *inputs: network(*inputs)
        expected = plain.step(*objective.jittered_slices(batches, False), *objective.jittered_slices(batches, True))
        assert [float(loss) for loss in objective.step(batches).values()] == pytest.approx(expected, rel=1e-4)
    for ours, theirs in zip(objective.children(), (plain.G, plain.F, plain.D_MR, plain.D_CT), strict=False):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-5)


def changes_by_update(objective):
    """The parts whose weights each update changes, in order."""
    seen, before = [], copy.deepcopy(dict(objective.named_parameters()))

    def note(*_):
        nonlocal before
        changed = [name for name, weight in objective.named_parameters() if not weight.equal(before[name])]
        seen.append({".".join(name.split(".")[: 1 + ("_discriminator" in name)]) for name in changed})
        before = copy.deepcopy(dict(objective.named_parameters()))

    for optimiser in objective.optimisers:
        optimiser.register_step_post_hook(note)
    objective.step(random_batches(objective))
    return seen


def half(kind):
    def discriminator(of):
        return {f"{of}_discriminator.{part}" for part in (f"{kind}_head", "trunk", f"{kind}_tail")}

    return [discriminator("target"), {"generator"}, discriminator("source"), {"reverse"}]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ("mrgan", half("unpaired") + half("paired")),
        ("mrgan-paired", half("paired")),
        ("mrgan-unpaired", half("unpaired")),
        ("pix2pix-256", [{"discriminator"}, {"generator"}]),
    ],
)
def test_which_weights_each_update_changes(recipe, expected):
    objective = small_objective(recipe)
    assert changes_by_update(objective) == expected
    assert len(set(map(id, objective.optimisers))) == len(expected)


def test_the_losses_are_switchable():
    objective = small_objective("mrgan", paired_loss="least-squares", unpaired_loss="log-likelihood", real_label=0.9)
    objective.target_discriminator.forward = lambda image, *source: (
        0 * image + 0 * objective.target_discriminator.trunk[0][0].bias.sum()
    )
    losses = objective.step(random_batches(objective))
    assert losses["paired_discriminator"] == pytest.approx(0.81)
    assert losses["unpaired_discriminator"] == pytest.approx(2 * math.log(2))
    baseline = small_objective("mrgan-paired")
    assert not any("cycle" in name for name in baseline.step(random_batches(baseline)))


@pytest.mark.parametrize("recipe", ["mrgan", "mrgan-paired", "pix2pix-256"])
def test_no_pass_is_repeated_with_unchanged_weights(recipe):
    objective, passes = small_objective(recipe), []

    def note(network, inputs):
        weights = sum(float(weight.detach().double().square().sum()) for weight in network.parameters())
        passes.extend((weights, sample.detach().numpy().tobytes()) for sample in torch.cat(inputs, 1))

    for name, network in objective.named_children():
        if "pool" not in name:
            network.register_forward_pre_hook(note)
    objective.step(random_batches(objective))
    assert len(set(passes)) == len(passes) == {"mrgan": 26, "mrgan-paired": 8, "pix2pix-256": 4}[recipe]


def test_pix2pix_losses():
    objective = small_objective("pix2pix-256")
    objective.generator.eval()
    generator, before = copy.deepcopy(objective.generator), copy.deepcopy(objective.discriminator)
    batches = random_batches(objective)
    losses = objective.step(batches)
    source, target = batches["paired"]["ct"], batches["paired"]["t2"]
    fake = generator(source)
    telling = -(before(target, source).sigmoid().log().mean() + (1 - before(fake, source).sigmoid()).log().mean()) / 2
    fooling, voxel = -objective.discriminator(fake, source).sigmoid().log().mean(), (fake - target).abs().mean()
    torch.testing.assert_close(list(losses.values()), [telling, fooling, voxel])
    (fooling + 100 * voxel).backward()
    torch.testing.assert_close(objective.generator.down[0].weight.grad, generator.down[0].weight.grad)


def test_the_articles_schedule():
    rate = small_objective("mrgan").rate
    assert [rate(done / 300_000) for done in (0, 100_000, 200_000, 300_000)] == pytest.approx([1, 1, 0.5, 0])


def test_image_pool():
    torch.manual_seed(0)
    pool, fakes = ImagePool(50, 1), torch.arange(1.0, 1051).view(-1, 1, 1, 1)
    shown = pool(fakes).flatten()
    assert shown[:50].equal(fakes.flatten()[:50])
    assert (shown[50:] < fakes.flatten()[50:]).float().mean() == pytest.approx(0.5, abs=0.05)
    # Each fake is shown once while filling, and afterwards either shown once or still stored.
    assert sorted([*shown[50:].tolist(), *pool.images.flatten().tolist()]) == fakes.flatten().tolist()


@given(st.lists(st.floats(0, 0.9375, width=32), min_size=4, max_size=4))
def test_jitter_moves_a_point_as_the_article_says(draws):
    flip, across, down, turn = draws
    image = torch.full((1, 1, 256, 256), -1.0)
    image[..., 99:102, 179:182] = 1
    weight = jitter(image, torch.tensor([draws]))[0, 0] + 1
    found = [float((weight.sum(axis) * torch.arange(256)).sum() / weight.sum()) - 127.5 for axis in (0, 1)]
    start = complex((180 - 127.5) * (-1 if flip < 0.5 else 1), 100 - 127.5)
    shift, angle = complex(int(31 * across) - 15, int(31 * down) - 15), math.radians(10 * turn - 5)
    assert complex(*found) == pytest.approx((start - shift) / complex(math.cos(angle), math.sin(angle)), abs=0.1)


@pytest.mark.parametrize("recipe", ["unet", "unet-simulated-ct", "mrgan", "pix2pix-256"])
def test_blank_slices_give_no_nan(recipe):
    objective = small_objective(recipe)
    batches = random_batches(objective, count=2, slices=3 if recipe.startswith("unet") else 1)
    for batch in batches.values():
        for name in {"ct", "t1", "t2"} & set(batch):
            batch[name].fill_(-1)
    for _ in range(3):
        assert all(loss.isfinite() for loss in objective.step(batches).values())
    assert all(tensor.isfinite().all() for tensor in objective.state_dict().values())
