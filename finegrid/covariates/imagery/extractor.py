"""The fitted extractor: from image tiles to principal components, on plain arrays."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor

from finegrid.core.arrays import Floats, Ints
from finegrid.covariates.imagery.resnet import Backbone, one_thread, read_tensors
from finegrid.covariates.imagery.tuning import (
    EMBEDDING,
    Top,
    Trainer,
    batches,
    embeddings,
    fine_tune,
    frozen_outputs,
)
from finegrid.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Extractor:
    """`record` holds the `weights` used, the input `size` and how the fine-tuning went."""

    backbone: Backbone
    top: Top
    centre: Floats
    axes: Floats
    record: dict[str, Any]

    @classmethod
    def fit(
        cls,
        backbone: Backbone,
        tiles: Floats,
        labels: Ints,
        held_out: Ints,
        *,
        size: int = 128,
        epochs: int = 10,
        components: int = 25,
        seed: int = 0,
    ) -> tuple[Self, Floats]:
        """Fine-tune on all tiles but those `held_out`. The tiles' features are returned too."""
        train = np.setdiff1d(np.arange(len(tiles)), held_out)
        with one_thread():
            frozen = frozen_outputs(backbone, tiles, size)
            trainer = Trainer(backbone, int(labels.max()) + 1, seed)
            history = fine_tune(trainer, frozen, labels, train, held_out, epochs)
            embedded = embeddings(backbone, trainer.top, frozen).cpu().numpy()
        centre = embedded.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(embedded, rowvar=False))
        axes = axes[:, ::-1][:, :components]
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(components)])
        record = {
            "weights": backbone.name,
            "sha256": backbone.checksum,
            "size": size,
            "tiles": len(train),
            "held_out_tiles": len(held_out),
            "commonest": float(np.bincount(labels[held_out]).max() / len(held_out)),
            "explained": float(variances[-components:].sum() / max(variances.sum(), 1e-30)),
            "history": history,
        }
        fitted = cls(backbone, trainer.top, centre, axes.astype(np.float32), record)
        return fitted, fitted._project(embedded)

    def features(self, tiles: Floats) -> Floats:
        """(tiles, components) for (tiles, 3, rows, columns) colours from 0 to 1."""
        embedded = np.empty((len(tiles), EMBEDDING), np.float32)
        with one_thread():
            for rows in batches(self.backbone, len(tiles), self.record["size"]):
                frozen = self.backbone.frozen(tiles[rows], self.record["size"])
                embedded[rows] = embeddings(self.backbone, self.top, frozen).cpu().numpy()
        return self._project(embedded)

    def attention(self, tiles: Floats) -> Floats:
        """Grad-CAM on the last block, as (classes, tiles, rows, columns)."""
        with one_thread():
            with torch.no_grad(), self.backbone.autocast():
                maps = self.top.block(self.backbone.frozen(tiles, self.record["size"])).float()
            scores = self.top.classifier(self.top.embed(maps.requires_grad_())).sum(dim=0)

            def of(score: Tensor) -> Tensor:
                [gradient] = torch.autograd.grad(score, maps, retain_graph=True)
                return (gradient.mean(dim=(2, 3), keepdim=True) * maps).sum(dim=1).relu()

            return torch.stack([of(score) for score in scores]).detach().cpu().numpy()

    def arrays(self) -> dict[str, Floats]:
        """All that was learned."""
        state = {name: each.float().cpu().numpy() for name, each in self.top.state_dict().items()}
        return state | {"centre": self.centre, "axes": self.axes}

    @classmethod
    def from_arrays(cls, backbone: Backbone, arrays: dict[str, Any], record: Any) -> Self:
        state = {name: torch.as_tensor(each) for name, each in arrays.items()}
        centre, axes = state.pop("centre").numpy(), state.pop("axes").numpy()
        top = Top(backbone, len(state["classifier.bias"]))
        top.load_state_dict(state)
        return cls(backbone, top, centre, axes, record)

    def save(self, file: Path) -> None:
        """Write a safetensors file. It names the pretrained weights, and does not hold them."""
        record = np.frombuffer(json.dumps(self.record).encode(), np.uint8)
        arrays = {name: np.array(each, order="C") for name, each in self.arrays().items()}
        file.write_bytes(save(arrays | {"record": record}))

    @classmethod
    def load(cls, file: Path, backbone: Backbone) -> Self:
        arrays = read_tensors(file)
        try:
            record = json.loads(arrays.pop("record").numpy().tobytes())
            fitted, weights = cls.from_arrays(backbone, arrays, record), record["weights"]
        except (KeyError, ValueError, RuntimeError):
            raise InputError(
                f"{file.name} is not a saved extractor. Take one from a run folder, or give "
                "pretrained weights as `weights`."
            ) from None
        if record.get("sha256") != backbone.checksum:
            raise InputError(
                f"{file.name} was fitted on the weights {weights!r}, and {backbone.name!r} holds "
                "others. Name the same ones as `weights`."
            )
        return fitted

    def _project(self, embedded: Floats) -> Floats:
        return (embedded - self.centre) @ self.axes
