import csv
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mrsynth.calibration import calibrate
from mrsynth.core.errors import MRSynthError
from mrsynth.core.scales import IntensityScale
from mrsynth.models.description import Description, Preprocessing, ScaledContrast
from mrsynth.training.data.preparation import slice_case
from mrsynth.training.objectives.augmentation import warped_crops
from mrsynth.training.objectives.examples import RealExamples, SimulatedExamples
from mrsynth.training.recipe import load_recipe
from mrsynth.training.simulation import disease, heads, levels, scanner
from mrsynth.training.simulation.label_maps import label_stacks
from mrsynth.training.simulation.levels import CONTRASTS, LEVELS, Draws, graded_look, level, look
from mrsynth.training.simulation.projection import streak_fields
from mrsynth.training.simulation.random_fields import RandomFields, middle
from Testing.support.label_phantom import label_phantom
from Testing.support.models import phantom_image

MR = IntensityScale.MR_MEDIAN
SETTINGS = Preprocessing(pixel_mm=2.4, size=96, neighbours=1)
FINDINGS = (
    "mass",
    "cavity",
    "infarct",
    "patches",
    "focus",
    "lacune",
    "nodule",
    "small_bleed",
    "calcium",
    "subarachnoid",
    "collection",
    "bubble",
)
CHANCES = [f"{name}.chance" for name in (*FINDINGS, "craniotomy", "clip", "band", "ring")]


def repeated(channels, index, count=24):
    return {
        name: torch.tensor(v[index - 1 : index + 2]).float().expand(count, -1, -1, -1) for name, v in channels.items()
    }


@pytest.fixture(scope="module")
def scans():
    return {contrast: calibrate(phantom_image(contrast)) for contrast in ("ct", "t1", "flair", "t2")}


@pytest.fixture(scope="module")
def batches(scans):
    """One slice of the phantom many times over: from its MR, and from its label map."""
    mr = {contrast: scans[contrast] for contrast in ("t1", "flair", "t2")}
    real = slice_case(mr, dict.fromkeys(mr, MR), SETTINGS, simulated=True).channels
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(LEVELS, "labels.thicknesses", (5,))
        (drawn,) = label_stacks(*label_phantom(), SETTINGS, seed=0)
    return {"paired": repeated(real, 12), "labels": repeated(drawn, len(drawn["grey"]) // 2)}


def healthy(batches, pool="labels"):
    torch.manual_seed(0)
    maps = {name: middle(v) if name.startswith(("clean", "drawn")) else v for name, v in batches[pool].items()}
    if pool == "labels":
        maps, mr = heads.from_label_maps(maps, CONTRASTS, SETTINGS.pixel_mm)
    else:
        maps |= {name: MR.window.to_values(maps[name]) for name in ("t1", "t2")}
        maps, mr = heads.from_mr(maps, CONTRASTS, SETTINGS.pixel_mm)
    draws = Draws(maps["inside"], SETTINGS.pixel_mm)
    return heads.healthy_heads(maps, mr, draws), draws


def description(source="ct", targets="t2+t1+flair", recipe="unet-simulated-ct"):
    return load_recipe(recipe, {"slices.size": 96, "slices.pixel_mm": 2.4}).describe(source, targets)


@pytest.mark.parametrize("pool", ["paired", "labels"])
def test_simulated_tissues_have_their_hounsfield_units_and_mr_levels(batches, pool):
    drawn, draws = healthy(batches, pool)
    hu, maps = middle(scanner.ideal_ct(drawn, draws)), {name: middle(values) for name, values in drawn.maps.items()}
    deep = maps["inside"] > 15
    tissue, fluid = deep & (maps["fluid"] < 0.05), deep & (maps["fluid"] > 0.7)

    assert 25 < hu[tissue].median() < 38
    assert 0 < hu[fluid].median() < 22
    assert hu[(maps["inside"] < -3) & (maps["inside"] > -6)].median() > 300
    assert hu[maps["depth"] == 0].median() < -900
    ratios = {name: image[fluid].median() / image[tissue].median() for name, image in drawn.mr.items()}
    assert ratios["t2"] > 1.8 and ratios["t1"] < 0.55 and ratios["flair"] < 0.55


@pytest.mark.parametrize("finding", [*FINDINGS, "craniotomy"])
def test_every_finding_shows_in_the_ct_and_in_every_contrast(batches, monkeypatch, finding):
    for name in CHANCES:
        monkeypatch.setitem(LEVELS, name, (float(name == f"{finding}.chance"),))
    (before, _), (after, draws) = healthy(batches), healthy(batches)

    disease.add_disease(after, draws)

    def density(drawn):
        return middle(drawn.hu + 1000 * (drawn.maps["bone"] - drawn.maps["air"]))

    changed = (density(after) - density(before)).abs() > 5
    assert changed.sum() > 20
    for contrast in CONTRASTS:
        assert (after.mr[contrast] - before.mr[contrast])[changed].abs().median() > 0.15


@pytest.mark.parametrize(
    ("kind", "values", "ways"), [("dense", (38, 90), (-1, 1, 1)), ("lucent", (0.28, 1), (1, -1, 1))]
)
def test_a_findings_look_moves_away_from_white_matter_with_its_density_and_never_back(kind, values, ways):
    looks = graded_look(torch.linspace(*values, 50), kind)

    for contrast, way in zip(CONTRASTS, ways, strict=True):
        away = way * (looks[contrast] - look("white")[contrast])
        assert away[0] > 0 and away[-1] > 0.6 and (away.diff() >= 0).all()


def test_fresh_blood_under_the_skull_does_not_melt_into_bone_or_brain_on_t2():
    assert look("compact_bone")["t2"] + 0.25 < level("collection.least_t2") < look("white")["t2"] - 0.25


def test_the_scalp_is_the_same_whether_or_not_the_flair_suppressed_fat(batches):
    scalp = middle(batches["paired"]["inside"]) < -3
    suppressed = batches["paired"] | {"clean_flair": batches["paired"]["clean_flair"] * (~scalp + 0.2 * scalp)}

    flairs = [healthy({"paired": one}, "paired")[0].mr["flair"][scalp] for one in (batches["paired"], suppressed)]

    assert torch.equal(*flairs) and flairs[0].max() > 0.8


def test_cloth_on_the_skin_shows_in_the_ct_and_not_in_the_mr(batches, monkeypatch):
    made = []
    for chance in (0.0, 1.0):
        monkeypatch.setitem(LEVELS, "cloth.chance", (chance,))
        torch.manual_seed(0)
        made.append(SimulatedExamples(description(), crop=96, scans=1, with_labels=True)(batches))

    cloth = (middle(made[0].sources) == -1) & (middle(made[1].sources) > -0.95)
    assert cloth.sum() > 500
    assert made[1].targets[:, :1][cloth].quantile(0.95) == -1


def test_drawn_lesions_can_be_left_out(scans, batches):
    model = description(targets="t2")
    pair = slice_case({name: scans[name] for name in ("ct", "t2")}, model.scales, SETTINGS).channels

    guessed = [RealExamples(model, 64, 1, on)({"paired": repeated(pair, 12)}).guessed.max() for on in (True, False)]

    assert guessed == [1, 0]
    assert SimulatedExamples(description(), 64, 1, True, drawn_lesions=False)(batches).targets.isfinite().all()


def test_metal_streaks_reach_the_ct_and_the_expected_error_but_not_the_mr(batches, monkeypatch):
    for name in CHANCES:
        monkeypatch.setitem(LEVELS, name, (float(name == "clip.chance"),))
    (before, _), (drawn, draws) = healthy(batches), healthy(batches)

    disease.add_disease(drawn, draws)
    hu, guessed = scanner.add_skull_artefacts(drawn.hu, drawn.maps, draws)

    band = middle((drawn.maps["metal_streaks"] < -25) & (drawn.maps["inside"] > 25) & (drawn.hu == before.hu))
    assert (middle(hu - before.hu)[band] < -8).float().mean() > 0.9
    assert guessed[band].mean() > 0.7
    assert torch.equal(drawn.mr["t2"][band], before.mr["t2"][band])


@pytest.mark.parametrize("kind", ["ghost.chance", "ghost.steep_chance"])
def test_a_ghost_of_the_next_slices_bone_is_dense_on_ct_but_not_bright_like_blood(batches, monkeypatch, kind):
    for name, chance in {"ghost.whole_chance": 1.0, "ghost.chance": 0.0, "ghost.steep_chance": 0.0}.items():
        monkeypatch.setitem(LEVELS, name, (chance,))
    results = []
    for chance in (0.0, 1.0):
        monkeypatch.setitem(LEVELS, kind, (chance,))
        drawn, draws = healthy(batches)
        deep = drawn.maps["inside"] > 20
        drawn.maps["bone"] = drawn.maps["bone"] + deep * torch.tensor([1, 0, 1])[:, None, None]
        results.append((middle(scanner.ideal_ct(drawn, draws)), drawn.mr["flair"]))

    (hu, flair), (ghosted_hu, ghosted_flair) = results
    assert (ghosted_hu - hu)[middle(deep)].median() > 25
    assert (ghosted_flair - flair)[middle(deep)].quantile(0.9) < 0


def test_a_pictures_black_is_air_near_the_skin_and_the_windows_floor_within(monkeypatch):
    for name, chance in {"window.chance": 1, "window.narrow_chance": 1, "picture.chance": 1}.items():
        monkeypatch.setitem(LEVELS, name, (chance,))
    monkeypatch.setitem(LEVELS, "picture.open_chance", (0,))
    air, depth_mm = torch.full((8, 3, 2, 2), -1000.0), torch.tensor([0.0, 30.0])

    stored = scanner.as_stored(air, depth_mm, Draws(air, 1.0), scans=1)

    assert stored[..., 0].max() < -990
    assert stored[..., 1].abs().max() <= 10


def test_two_bones_cast_a_dark_band_between_them():
    rows, columns = np.indices((48, 48)) - 23.5
    bone = np.zeros((1, 2, 48, 48), np.float32)
    bone[0, 0] = 2.4 * (np.hypot(rows, np.abs(columns) - 14) < 6)  # in half of the slab's thickness

    for streaks in streak_fields(1 + bone, bone, pixel_mm=2.0):
        between, beside = streaks[0, 46:50, 44:52].mean(), streaks[0, 10:20, 44:52].mean()
        assert between < min(beside, 0) - 5


def test_a_label_map_without_a_skull_is_refused():
    labels, spacing = label_phantom()

    with pytest.raises(MRSynthError, match="no compact bone"):
        label_stacks(np.where(labels == 515, 0, labels), spacing, SETTINGS, seed=0)


def test_every_row_of_the_table_is_used_and_has_a_unit_and_a_source():
    table = Path(levels.__file__).with_suffix(".csv")
    code = "".join(path.read_text() for path in table.parents[1].rglob("*.py"))
    rows = list(csv.DictReader(table.read_text().splitlines()))

    assert len(rows) == len(LEVELS)
    for row in rows:
        group, _, key = row["name"].partition(".")
        group = group.rstrip("_0123456789")  # of a graded look
        assert f'"{row["name"]}"' in code or (f'"{group}"' in code and f'}}.{key}"' in code) or f'"{group}.{{' in code
        assert row["unit"] and row["meaning"] and re.search(rf"^    {row['source']} ", levels.__doc__, re.MULTILINE)


def test_two_scans_of_a_head_share_their_targets_but_not_their_noise(batches):
    examples = SimulatedExamples(description(), crop=64, scans=2, with_labels=True)(batches)

    assert examples.sources.shape == examples.targets.shape == (2 * 48, 3, 64, 64)
    assert torch.equal(*examples.targets.chunk(2))
    assert 0.005 < torch.sub(*middle(examples.sources).chunk(2)).abs().mean() < 0.05


@pytest.mark.parametrize(("findings", "expected"), [(("mass", "nodule", "small_bleed"), 0.25), (("collection",), 0.55)])
def test_real_ct_pairs_are_given_lesions_in_both_scans(scans, monkeypatch, findings, expected):
    for row in CHANCES:
        monkeypatch.setitem(LEVELS, row, (float(row.removesuffix(".chance") in findings),))
    model = description(targets="t2")
    pair = slice_case({name: scans[name] for name in ("ct", "t2")}, model.scales, SETTINGS).channels
    torch.manual_seed(0)

    examples = RealExamples(model, crop=64, scans=1)({"paired": repeated(pair, 12, 64)})

    hu, t2 = IntensityScale.CT_FULL.window.to_values(middle(examples.sources)), MR.window.to_values(examples.targets)
    blood = (examples.guessed == 1) & (hu > 60) & (hu < 90)
    assert blood.sum() > 100
    assert t2[blood].median() == pytest.approx(expected, abs=0.05)


def test_several_sources_lie_side_by_side_and_only_neighbours_are_ever_blanked():
    model = description("t1", "flair", "unet")
    sources = (*model.sources, ScaledContrast("pd", "mr-median"))
    model = Description(sources, model.targets, model.architecture, model.preprocessing)
    batch = {name: torch.full((400, 3, 16, 16), value) for name, value in (("t1", -0.5), ("pd", 0.2), ("flair", 0.0))}
    torch.manual_seed(0)

    sources = RealExamples(model, crop=16, scans=1)({"paired": batch}).sources

    blank = (sources == -1).flatten(2).any(2).float().mean(0)
    assert blank[[1, 4]].tolist() == [0, 0]
    assert all(0.01 < share < 0.1 for share in blank[[0, 2, 3, 5]])
    assert sources[:, [1, 4]].mean((0, 2, 3)).tolist() == pytest.approx([-0.5, 0.2], abs=0.05)


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.4]))
def test_a_warp_moves_all_channels_alike(seed, bulge):
    torch.manual_seed(seed)
    image = torch.rand(3, 1, 48, 48)

    crops = warped_crops({"inside": image, "two": 2 * image}, ("inside", "two"), 32, 4.0, bulge)

    assert crops["inside"].std() > 0
    torch.testing.assert_close(crops["two"], 2 * crops["inside"])


def test_a_small_lesion_may_lie_in_one_slice_and_a_large_one_spans_all():
    torch.manual_seed(0)
    draws = Draws(torch.empty(64, 3, 96, 96), 1.0)

    small, large = ((draws.blob(torch.tensor(mm)) > 0).flatten(2).any(2) for mm in (3.0, 30.0))

    assert small[:, 1].float().mean() > 0.9  # a ragged edge can take one away
    assert (small.sum(1) == 1).float().mean() > 0.5
    assert large.all()


@given(st.floats(0.7, 3))
def test_blur_spreads_a_point_by_sigma(sigma):
    point = torch.zeros(1, 1, 41, 41)
    point[..., 20, 20] = 1

    profile = RandomFields(point, 0.5).blur(point, torch.full((1, 1, 1, 1), sigma / 2)).sum(2).flatten()

    assert float(profile.sum()) == pytest.approx(1, abs=1e-3)
    assert float(profile @ torch.arange(-20.0, 21).square()) ** 0.5 == pytest.approx(sigma, rel=0.01)
