"""`hub.load` runs the `hubconf.py` of a folder."""

import sys

import pytest

import oneflow as flow

HUBCONF = '''
dependencies = ["numpy"]

def linear(inputs, outputs=1):
    """A layer."""
    from layers_of_the_repository import Linear
    return Linear(inputs, outputs)
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (folder := tmp_path / "hub/owner_models_main").mkdir(parents=True)
    (folder / "hubconf.py").write_text(HUBCONF)
    (folder / "layers_of_the_repository.py").write_text("from oneflow.nn import Linear")
    return folder


def test_a_model_comes_from_a_folder_or_from_the_cache(folder):
    assert flow.hub.load(folder, "linear", 2, outputs=3, source="local").weight.shape == (3, 2)
    assert flow.hub.load("owner/models", "linear", 2, trust_repo=True).weight.shape == (1, 2)
    assert flow.hub.list("owner/models:main") == ["linear"]
    assert flow.hub.help("owner/models", "linear") == "A layer."
    assert str(folder) not in sys.path


def test_what_is_missing_is_named(folder):
    with pytest.raises(RuntimeError, match=r"no callable 'conv'.*linear"):
        flow.hub.load(folder, "conv", source="local")
    with pytest.raises(FileNotFoundError, match="hubconf"):
        flow.hub.load(folder.parent, "linear", source="local")
    with pytest.raises(NotImplementedError, match="source='local'"):
        flow.hub.load("owner/models:v2", "linear")
    (folder / "hubconf.py").write_text(HUBCONF.replace("numpy", "no_such_package"))
    with pytest.raises(RuntimeError, match="no_such_package"):
        flow.hub.load(folder, "linear", source="local")
