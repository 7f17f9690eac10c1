import json
import subprocess
import sys
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from mrsynth.cli import main
from mrsynth.core.errors import MRSynthError
from mrsynth.models import description, header
from mrsynth.models.catalogue import add_model, find_model, list_models
from mrsynth.models.editing import edit_card
from mrsynth.models.storage import load_generator, save_model
from mrsynth.synthesis.synthesizer import Synthesizer
from Testing.support.models import identity_model, rewritten


@pytest.fixture
def path(tmp_path):
    return identity_model(tmp_path / "modèle 1.safetensors")


def rewrite_header(path, change):
    with safetensors.safe_open(path, "pt") as file:
        fields = json.loads(file.metadata()["mrsynth"])
    change(fields)
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), {"mrsynth": json.dumps(fields)}))


def test_identity_follows_weights_and_preprocessing_but_not_the_card(path):
    model = find_model(path)
    weights = load_generator(model).state_dict()

    def identity(weights=weights, **changes):
        return save_model(path.with_stem("copy"), replace(model.description, **changes), weights).identity

    assert identity(card=description.Card(summary="Another text.")) == model.identity
    assert identity(preprocessing=replace(model.description.preprocessing, pixel_mm=2)) != model.identity
    assert identity(weights | {"head.bias": weights["head.bias"] + 1}) != model.identity


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(b""), "not an MRSynthesis model"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"\x01\x02\x03\x04"), "checksum"),
        (lambda path: torch.save({"weight": torch.ones(3)}, path), "not an MRSynthesis model"),
        (lambda path: safetensors.torch.save_file({"weight": torch.ones(3)}, path), "not an MRSynthesis model"),
        (lambda path: rewrite_header(path, lambda fields: fields.update(format=4)), "newer"),
        (lambda path: rewrite_header(path, lambda fields: fields["preprocessing"].update(pixel_mm=0)), "damaged"),
    ],
)
def test_a_bad_model_file_is_refused_with_its_cause(path, damage, cause):
    damage(path)

    with pytest.raises(MRSynthError, match=cause):
        Synthesizer(path, "cpu")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("unet", {"widths": [10**6, 10**6]}),
        ("unet", {"widths": [4] * 10**5}),
        ("unet", {"widths": [4] * 11}),
        ("resnet", {"blocks": 10**7}),
        ("pix2pix", {"levels": 10**12}),
    ],
)
def test_a_header_cannot_ask_for_a_huge_network(path, name, options):
    rewritten(path, architecture={"name": name, "options": options, "outputs": ["image"]})

    with pytest.raises(MRSynthError, match=r"damaged: .*(limit|multiple)"):
        Synthesizer(path, "cpu")


def test_weights_can_be_stored_at_half_the_size(tmp_path):
    model = find_model("t1-t2")
    weights = load_generator(model).state_dict()

    full, half = (save_model(tmp_path / f"{n}.safetensors", model.description, weights, float16=n) for n in (0, 1))

    assert full.path.stat().st_size - half.path.stat().st_size >= 2 * sum(map(torch.numel, weights.values()))
    torch.testing.assert_close(load_generator(half).state_dict(), weights, rtol=1e-3, atol=1e-7)


def test_a_card_is_edited_without_changing_the_model(path):
    before = find_model(path)

    edit_card(path, summary="Für <b>Kinder</b>.")
    after = edit_card(path, terms="CC BY 4.0")

    assert after.description.card == replace(before.description.card, summary="Für <b>Kinder</b>.", terms="CC BY 4.0")
    assert after.identity == before.identity
    assert load_generator(after).head.bias[0] == -4  # loading checks the weights against the identity
    with pytest.raises(MRSynthError, match="bundled"):
        edit_card("t1-t2", terms="Mine.")


def test_a_file_with_several_targets_is_listed_once_for_each(tmp_path):
    added = add_model(identity_model(tmp_path / "own.safetensors", target="t2+t1"))

    assert [(one.name, one.direction) for one in list_models()[-2:]] == [("own-t2", "CT to T2"), ("own-t1", "CT to T1")]
    assert find_model("own-t1") == find_model("own", "T1") == find_model(added, "t1") == find_model(added.path, "t1")
    assert find_model(find_model("own-t1")).target == "t1"
    assert add_model(identity_model(tmp_path / "t1.safetensors", "t1", "t2+flair")).name == "t1-2-t2"
    with pytest.raises(MRSynthError, match="makes t2, t1, and not flair"):
        find_model("own-t1", "flair")


def test_a_model_over_the_size_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(header, "MAX_MODEL_BYTES", 100)

    with pytest.raises(MRSynthError, match="limit"):
        find_model(path)


def test_adding_a_model_never_replaces_or_hides_another(path, tmp_path):
    other = identity_model(tmp_path / "other" / path.name, pixel_mm=2.0)

    names = [add_model(file).name for file in (path, path, other)]

    assert names == ["modèle 1", "modèle 1", "modèle 1-2"]
    assert add_model(identity_model(tmp_path / "ct-t2.safetensors", pixel_mm=3.0)).name == "ct-t2-2"


def test_a_bundled_name_hides_none_of_the_users_models(tmp_path, user_models, monkeypatch, caplog):
    bundled = find_model("ct-t2")
    own = identity_model(user_models / "ct-t2.safetensors")

    listed = {model.name: model.path for model in list_models()}
    assert (listed["ct-t2"], listed["bundled-ct-t2"]) == (own, bundled.path)
    assert find_model("ct-t2").path == own and "bundled-ct-t2" in caplog.text

    run = identity_model(tmp_path / "ct-t2/model.safetensors")
    monkeypatch.chdir(tmp_path)
    assert find_model("ct-t2").path.resolve() == run.resolve()
    assert find_model("bundled-ct-t2").path == find_model().path == bundled.path


def test_a_damaged_file_in_the_users_folder_does_not_hide_the_rest(path, user_models, caplog):
    add_model(path)
    (user_models / "broken.safetensors").write_text("text")

    assert [model.name for model in list_models() if model.path.parent == user_models] == ["modèle 1"]
    assert "broken.safetensors" in caplog.text


def test_an_unknown_model_name_lists_the_known_ones(capsys):
    assert main(["models", "ct-t3"]) == 1
    assert "ct-t2" in capsys.readouterr().err


def test_loading_an_older_file_does_not_import_the_compiler(path):
    rewritten(path)
    code = (
        "import sys; from mrsynth.synthesis.synthesizer import Synthesizer; "
        "Synthesizer(sys.argv[1], 'cpu'); print('torch._dynamo' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "False"
