import pytest

from Testing.support.models import identity_model
from Testing.support.synthesis_cases import head, save


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return identity_model(tmp_path_factory.mktemp("model") / "same.safetensors")


@pytest.fixture
def cohort(tmp_path):
    return [save(tmp_path / "in put" / name / "ct.nii.gz", head(seed)) for seed, name in enumerate("aéc")]
