"""Fine-tunes the last block and a new head on the frozen trunk's output."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from finegrid.core.arrays import Floats, Ints
from finegrid.core.parallel import run_tasks
from finegrid.covariates.imagery.resnet import WIDTH, Backbone

EMBEDDING, BATCH, LEARNING_RATE = 512, 64, 1e-4
# Larger batches fall out of a processor's cache in the trunk's first layers.
CPU_PIXELS, GPU_PIXELS = 2**18, 2**22


class Top(nn.Module):
    """The layers that are trained: the last block, an embedding and a classifier."""

    def __init__(self, backbone: Backbone, classes: int, seed: int = 0) -> None:
        super().__init__()
        self.block = backbone.last_block()
        # Drawing from a generator of its own leaves the caller's random state alone.
        generator = torch.Generator().manual_seed(seed)
        self.embedding = nn.Sequential(
            _linear(WIDTH, EMBEDDING, generator), nn.BatchNorm1d(EMBEDDING), nn.ReLU()
        )
        self.classifier = _linear(EMBEDDING, classes, generator)
        self.to(backbone.device, memory_format=torch.channels_last)
        self.eval()

    def embed(self, maps: Tensor) -> Tensor:
        """The embedding of the last block's output. It is small, so it keeps full precision."""
        with torch.autocast(maps.device.type, enabled=False):
            return self.embedding(maps.mean(dim=(2, 3), dtype=torch.float32))

    def forward(self, frozen: Tensor) -> Tensor:
        return self.classifier(self.embed(self.block(frozen)))


def batches(backbone: Backbone, tiles: int, size: int) -> list[slice]:
    step = max((CPU_PIXELS if backbone.device.type == "cpu" else GPU_PIXELS) // size**2, 1)
    return [slice(start, start + step) for start in range(0, tiles, step)]


def frozen_outputs(backbone: Backbone, tiles: Floats, size: int) -> Tensor:
    """The trunk's output for all tiles. It never changes, so every epoch can share it."""
    side = -(-size // 32)
    shape = len(tiles), side, side, WIDTH
    frozen = torch.empty(shape, dtype=backbone.dtype, device=backbone.device).permute(0, 3, 1, 2)

    def fill(rows: slice) -> None:
        frozen[rows] = backbone.frozen(tiles[rows], size)

    list(run_tasks(fill, batches(backbone, len(tiles), size), label="Reading the image's features"))
    return frozen


def embeddings(backbone: Backbone, top: Top, frozen: Tensor) -> Tensor:
    with torch.no_grad(), backbone.autocast():
        return torch.cat([top.embed(top.block(some)) for some in frozen.split(BATCH)])


class Trainer:
    """Adam on the cross-entropy. The block keeps its pretrained normalisation statistics."""

    def __init__(self, backbone: Backbone, classes: int, seed: int = 0) -> None:
        self.backbone, self.top = backbone, Top(backbone, classes, seed)
        self._optimiser = torch.optim.Adam(self.top.parameters(), LEARNING_RATE, fused=True)
        self._rng = np.random.default_rng(seed)

    def shuffled(self, rows: Ints) -> list[Ints]:
        """The batches of one epoch."""
        return np.array_split(self._rng.permutation(rows), -(-len(rows) // BATCH))

    def step(self, frozen: Tensor, labels: Ints) -> float:
        """Learn from one batch, and return its loss."""
        self.top.embedding.train()
        with self.backbone.autocast():
            scores = self.top(frozen)
        loss = functional.cross_entropy(scores.float(), torch.tensor(labels).to(frozen.device))
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self.top.eval()
        return loss.item()

    def classify(self, frozen: Tensor) -> Ints:
        with torch.no_grad():
            scores = self.top.classifier(embeddings(self.backbone, self.top, frozen))
        return scores.argmax(dim=1).cpu().numpy()


def fine_tune(
    trainer: Trainer, frozen: Tensor, labels: Ints, train: Ints, test: Ints, epochs: int
) -> list[dict[str, float]]:
    """Train, and return each epoch's scores. Nothing is chosen on the held-out tiles."""
    history = []
    for epoch in range(1, epochs + 1):
        losses = [trainer.step(frozen[rows], labels[rows]) for rows in trainer.shuffled(train)]
        right = trainer.classify(frozen[test]) == labels[test]
        recalls = [right[labels[test] == each].mean() for each in np.unique(labels[test])]
        scores = {"loss": losses, "accuracy": right, "balanced_accuracy": recalls}
        history.append({"epoch": epoch} | {key: float(np.mean(v)) for key, v in scores.items()})
    return history


def _linear(inputs: int, outputs: int, generator: torch.Generator) -> nn.Module:
    layer = nn.Linear(inputs, outputs, device="meta").to_empty(device="cpu")
    nn.init.uniform_(layer.weight, -(inputs**-0.5), inputs**-0.5, generator)
    nn.init.zeros_(layer.bias)
    return layer
