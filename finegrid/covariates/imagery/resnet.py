"""ResNet-50 in two parts: the frozen trunk, and the last block."""

import copy
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from finegrid.core.arrays import Floats
from finegrid.io.fingerprint import file_digest
from finegrid.runtime.errors import InputError

WIDTH = 2048
IMAGENET_MEAN, IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PARTS = {"convolution": "conv", "normalization": "bn"}
TRUNK = re.compile(r"(conv1|bn1|layer\d)\.(?!.*num_batches_tracked)")


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(inputs, width, 1)
        self.conv2, self.bn2 = _convolution(width, width, 3, stride)
        self.conv3, self.bn3 = _convolution(width, 4 * width, 1)
        shortcut = _convolution(inputs, 4 * width, 1, stride) if inputs != 4 * width else ()
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        y = self.bn2(self.conv2(y)).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    """The sixteen blocks, without a classifier, under the names that most weights files use."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2)
        self.layer1 = _stage(64, 64, 3, 1)
        self.layer2 = _stage(256, 128, 4, 2)
        self.layer3 = _stage(512, 256, 6, 2)
        self.layer4 = _stage(1024, 512, 3, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)), 3, 2, 1).relu_()
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))


class Backbone:
    """A pretrained network, given by its Hugging Face name or its file, on the best device."""

    def __init__(self, weights: str | Path, *, device: str | None = None) -> None:
        file = weights if isinstance(weights, Path) else _download(weights)
        self.name = weights.name if isinstance(weights, Path) else weights
        self.trunk = load_resnet(file)
        self.checksum = file_digest(file).hex()
        # Not Apple's MPS: tiles are read by several threads at once, which it does not allow.
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.dtype = torch.bfloat16 if _has_bfloat16(self.device) else torch.float32
        self._last = self.trunk.layer4.pop(-1)
        _fuse(self.trunk)
        self.trunk.requires_grad_(False).to(self.device, self.dtype)
        self.trunk.to(memory_format=torch.channels_last)

    def last_block(self) -> nn.Module:
        return copy.deepcopy(self._last)

    def frozen(self, tiles: Floats, size: int) -> Tensor:
        """What the last block gets for (tiles, 3, rows, columns) colours from 0 to 1."""
        images = prepared(torch.tensor(tiles, dtype=torch.float32, device=self.device), size)
        return self.trunk(images.to(self.dtype, memory_format=torch.channels_last))

    def autocast(self) -> torch.autocast:
        """Compute trained layers in the trunk's precision. Their weights stay in float32."""
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)


def prepared(tiles: Tensor, size: int) -> Tensor:
    mean, sd = (tiles.new_tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_SD))
    return functional.interpolate((tiles - mean) / sd, (size, size), mode="bilinear")


def load_resnet(file: Path) -> ResNet:
    """Read weights as saved by timm, torchvision, transformers or Places365. No code is run."""
    tensors = {_usual_name(name): value for name, value in read_tensors(file).items()}
    state = {name: each.float().clone() for name, each in tensors.items() if TRUNK.match(name)}
    with torch.device("meta"):
        network = ResNet()
    try:
        network.load_state_dict(state, assign=True)
    except RuntimeError as error:
        cause = textwrap.shorten(str(error).partition("\n")[2], 100)
        raise InputError(f"{file.name} is not a ResNet-50: {cause} Check `weights`.") from None
    return network.eval()


def read_tensors(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise InputError(f"There is no file {file}. Check the keys `weights` and `extractor`.")
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(file, "cpu", weights_only=True)
        named = saved.get("state_dict", saved).items()
        return {str(name): value for name, value in named if isinstance(value, Tensor)}
    except Exception:  # Damage shows as any of a dozen types of error.
        raise InputError(
            f"{file.name} is damaged, or holds pickled code, which is never run. "
            "Give a whole safetensors file, or a PyTorch file of tensors alone."
        ) from None


@contextmanager
def one_thread() -> Iterator[None]:
    """PyTorch has a pool of its own, which would compete with the tasks that call it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        kept = try_to_load_from_cache(name, "model.safetensors")
        return Path(kept if isinstance(kept, str) else hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The client's errors differ from release to release.
        raise InputError(
            f"The safetensors weights of {name!r} could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, or give a file as "
            "`weights`."
        ) from None


def _usual_name(name: str) -> str:
    name = re.sub(r"^(module|resnet)\.", "", name)
    if stem := re.fullmatch(r"embedder\.embedder\.(\w+)\.(\w+)", name):
        return f"{PARTS.get(stem[1])}1.{stem[2]}"
    pattern = r"encoder\.stages\.(\d)\.layers\.(\d+)\.(?:layer\.(\d)|shortcut)\.(\w+)\.(\w+)"
    if not (found := re.fullmatch(pattern, name)):
        return name
    stage, block, step, part, tensor = found.groups()
    own = (
        f"{PARTS.get(part)}{int(step) + 1}" if step else f"downsample.{int(part != 'convolution')}"
    )
    return f"layer{int(stage) + 1}.{block}.{own}.{tensor}"


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> tuple[nn.Module, ...]:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)


def _stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    rest = (Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, width, stride), *rest)


def _fuse(module: nn.Module) -> None:
    """Fold each normalisation into the convolution before it."""
    for (before, convolution), (name, child) in pairwise(list(module.named_children())):
        if isinstance(convolution, nn.Conv2d) and isinstance(child, nn.BatchNorm2d):
            module.add_module(before, fuse_conv_bn_eval(convolution, child))
            module.add_module(name, nn.Identity())
    for child in module.children():
        _fuse(child)


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
