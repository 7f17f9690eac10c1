import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def skip_for_a_link(path, *_, **__):
    if not path.name.endswith("current"):  # pytest's own, beside each temporary folder
        pytest.skip("Windows makes links only with privileges, and Wine makes none")


if sys.platform == "win32":
    Path.symlink_to = skip_for_a_link


@pytest.fixture(autouse=True)
def user_models(tmp_path_factory, monkeypatch):
    """Keep every test away from the real per-user model folder."""
    folder = tmp_path_factory.mktemp("user-models")
    monkeypatch.setenv("MRSYNTH_MODELS", str(folder))
    return folder
