"""Classes of a proxy from a Gaussian mixture, and the areas on which they are checked."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture

from finegrid.core.arrays import Floats, Ints
from finegrid.core.folds import spatial_folds
from finegrid.runtime.errors import InputError

NUMBERS = range(2, 10)
SILHOUETTE_SAMPLE = 2000
# Setting a few outliers apart has the best silhouette of all, and leaves nothing to learn.
LEAST_SHARE = 0.02
# A fifth of the squares of a board with this many along its longer side is held out.
BOARD, FOLDS = 6, 5


@dataclass(frozen=True, eq=False)
class ProxyClasses:
    """Each value's class, from 0 for the lowest, and the silhouette of each number of classes."""

    labels: Ints
    silhouettes: dict[int, float]


def proxy_classes(values: Floats, number: int | None = None, *, seed: int = 0) -> ProxyClasses:
    """Fit mixtures of 2 to 9 components, or of one `number`, and keep the best silhouette.

    >>> values = np.tile([1, 50, 1, 50, 99, 99], 9) + np.arange(54) / 50
    >>> proxy_classes(values).labels[:6].tolist()
    [0, 1, 0, 1, 2, 2]
    """
    distinct = len(np.unique(values))
    standard = ((values - values.mean()) / (values.std() or 1)).astype(float)[:, None]
    every = len(values) // SILHOUETTE_SAMPLE + 1
    sample = np.argsort(values, kind="stable")[::every]
    labels, silhouettes = {}, {}
    for count in (each for each in ([number] if number else NUMBERS) if each <= distinct):
        mixture = GaussianMixture(count, reg_covar=1e-3, max_iter=1000, random_state=seed)
        component = mixture.fit_predict(standard)
        found = np.argsort(np.argsort(mixture.means_[:, 0]))[component]
        if np.bincount(found, minlength=count).min() >= max(LEAST_SHARE * len(values), 2):
            labels[count] = found
            silhouettes[count] = float(silhouette_score(standard[sample], found[sample]))
    if not labels:
        raise InputError(
            f"The proxy does not fall into {number or '2 to 9'} classes that each hold "
            f"{LEAST_SHARE:.0%} of the cells. Give a proxy that varies over the study area, "
            "remove its outliers, or change `classes`."
        )
    return ProxyClasses(labels[max(labels, key=silhouettes.__getitem__)], silhouettes)


def held_out_areas(xy: Floats, labels: Ints, *, seed: int = 0) -> Ints:
    """The rows in whole squares: of the spatial folds, the one whose classes are most typical."""
    side = 1.001 * np.ptp(xy, axis=0).max() / BOARD
    tests = [fold.test for fold in spatial_folds(xy, FOLDS, block_size=side, seed=seed)]
    shares = np.array([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in tests])
    excess = shares / shares.sum(axis=1, keepdims=True) - np.bincount(labels) / len(labels)
    return tests[np.abs(excess).sum(axis=1).argmin()]
