import pytest
import safetensors.torch

from hw_sim.errors import InputError
from nmcil.backbones.pretrained.weights import PINNED, Weights


def test_a_pinned_commit_is_asked_for_and_other_weights_are_refused(weights, tmp_path, monkeypatch):
    changed = weights.tensors | {"conv1.weight": weights.tensors["conv1.weight"] + 1}
    safetensors.torch.save_file(changed, path := tmp_path / "model.safetensors")
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, revision: asked.append(revision) or path
    )
    with pytest.raises(InputError, match="checksum differs"):
        Weights(weights.repository, None)
    assert asked == [PINNED[weights.repository][0]]
    assert "conv1" in Weights(weights.repository, str(path))  # the user's own file may be any
