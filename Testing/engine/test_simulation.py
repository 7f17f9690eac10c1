import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrsynth.models.description import Preprocessing
from mrsynth.training.augmentation import Chance, blur, warped_crop
from mrsynth.training.simulation.ct import CHANNELS, simulate_ct
from mrsynth.training.simulation.lesions import add_brain_disease
from mrsynth.training.slicing import slice_case
from Testing.models import phantom_image

SETTINGS = Preprocessing("ct-window", "mr-median", pixel_mm=1.8, size=128)


@pytest.fixture(scope="module")
def maps():
    """The phantom's middle slice, 32 times over."""
    images = {contrast: phantom_image(contrast) for contrast in ("t1", "t2")}
    channels = slice_case(images, dict.fromkeys(images, "mr-median"), SETTINGS, simulated=True).channels
    maps = {name: torch.tensor(channels[name][12]).float().expand(32, 1, -1, -1) for name in CHANNELS}
    return maps | {contrast: (maps[contrast] + 1) * 2 for contrast in images}


def test_simulated_tissues_have_their_hounsfield_units(maps):
    torch.manual_seed(0)
    hu, t2 = simulate_ct(maps, SETTINGS.pixel_mm, disease=False)
    deep = maps["inside"] > 15

    assert torch.equal(t2, maps["clean_t2"])
    assert 25 < hu[deep & (t2 < 1.1)].median() < 38
    assert 0 < hu[deep & (t2 > 2.3)].median() < 15
    assert hu[(maps["inside"] < -2) & (maps["inside"] > -4)].median() > 150
    assert hu[maps["depth"] == 0].median() < -100


def test_disease_has_one_look_dense_is_dark_and_lucent_is_bright(maps):
    torch.manual_seed(0)
    tissue = maps | {"fluid": torch.zeros_like(maps["t2"])}
    normal = torch.ones_like(maps["t2"])

    hu, t2 = add_brain_disease(32 * normal, normal, tissue, Chance(normal, SETTINGS.pixel_mm))

    assert t2[hu > 60].max() < 0.9
    assert t2[hu < 20].min() > 1.4


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.4]))
def test_a_warp_moves_all_channels_alike(seed, bulge):
    torch.manual_seed(seed)
    image = torch.rand(3, 1, 48, 48)

    crops = warped_crop(torch.cat([image, 2 * image], dim=1), 32, 4.0, bulge)

    assert crops.abs().sum() > 0
    torch.testing.assert_close(crops[:, 1], 2 * crops[:, 0])


@given(st.floats(0.7, 3))
def test_blur_spreads_a_point_by_sigma(sigma):
    point = torch.zeros(1, 1, 41, 41)
    point[..., 20, 20] = 1

    profile = blur(point, torch.full((1, 1, 1, 1), sigma)).sum(2).flatten()

    assert float(profile.sum()) == pytest.approx(1, abs=1e-3)
    assert float(profile @ torch.arange(-20.0, 21).square()) ** 0.5 == pytest.approx(sigma, rel=0.01)
