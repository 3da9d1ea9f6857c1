"""Getting a ResNet's weights, from Hugging Face or from the user's file."""

import hashlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from hw_sim.errors import InputError

FILE = "model.safetensors"
NORM_EPS = 1e-5
# Each repository's commit, and the SHA-256 of its file
PINNED = {
    "timm/resnet18.a1_in1k": (
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "timm/resnet50.a1_in1k": (
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
}


class Weights:
    """A state dict with the names that timm and torchvision share."""

    def __init__(self, repository: str, file: str | None) -> None:
        self.path, self.repository = Path(file).expanduser() if file else _download(repository), repository
        try:
            self.tensors = safetensors.torch.load_file(self.path)
        except OSError:
            raise InputError(f"Cannot read the weights {self.path}. Correct the setting `weights`.") from None
        except safetensors.SafetensorError:
            raise InputError(
                f"{self.path} is not a whole safetensors file. Other formats can run code, so nmcil does not "
                "read them. Save the state dict with safetensors.torch.save_file."
            ) from None

    def __contains__(self, conv: str) -> bool:
        return f"{conv}.weight" in self.tensors

    def folded(self, conv: str, norm: str) -> tuple[Tensor, Tensor]:
        """A convolution's weight and bias, with the batch norm behind it folded in."""
        keys = (
            f"{conv}.weight",
            *(f"{norm}.{key}" for key in ("weight", "bias", "running_mean", "running_var")),
        )
        if missing := [key for key in keys if key not in self.tensors]:
            raise self.mismatch(f"it lacks {missing[0]}")
        weight, gain, bias, mean, variance = (self.tensors[key].float() for key in keys)
        scale = gain / torch.sqrt(variance + NORM_EPS)
        return weight * scale.view(-1, 1, 1, 1), bias - mean * scale

    def mismatch(self, cause: str) -> InputError:
        return InputError(
            f"{self.path} is not a network like {self.repository}: {cause}. Choose its own backbone."
        )


def _download(repository: str) -> Path:
    """The hub's cache answers for a commit without asking the network."""
    from huggingface_hub import hf_hub_download

    revision, checksum = PINNED[repository]
    try:
        path = Path(hf_hub_download(repository, FILE, revision=revision))
    except Exception as error:  # the hub's and its HTTP library's errors share no narrower class
        raise InputError(
            f"Cannot download {repository} ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{repository}/resolve/{revision}/{FILE} elsewhere, and give its path as the "
            f"setting `weights`, as in --set weights={FILE}."
        ) from None
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
            raise InputError(
                f"{path.resolve()} is not the published file of {repository}: its checksum differs. Delete it, "
                "and it is downloaded again."
            )
    return path
