"""Features learned from images. Only `resnet`, `tuning` and `extractor` import PyTorch."""

from importlib.util import find_spec

INSTALL = 'pip install "finegrid[imagery]"'


def is_installed() -> bool:
    """Whether the optional extra `imagery` is."""
    return all(map(find_spec, ("torch", "safetensors", "huggingface_hub")))
