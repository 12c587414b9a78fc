"""Features learned from images. Only `resnet`, `tuning` and `extractor` import PyTorch."""

from importlib.util import find_spec

INSTALL = 'pip install ".[imagery]" (in your clone of finegrid)'


def is_installed() -> bool:
    """Whether the optional extra `imagery` is."""
    return all(map(find_spec, ("torch", "safetensors", "huggingface_hub")))
