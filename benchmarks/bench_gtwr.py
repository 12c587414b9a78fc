"""GTWR against pygwrx on the simulated panel: 331 sites, 18 hours, 18 covariates."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Row, data_folder, row, timed
from finegrid.models.gtwr import fit_gtwr

BANDWIDTH, TIME_SCALE = 6.6, 1.9  # near the AICc's minimum; km, and km per hour
PART_HOURS = 3


def panel(hours: int = 18) -> tuple[np.ndarray, ...]:
    table = pd.read_csv(data_folder() / "panel_simulated/panel.csv")
    table = table[table["t"].isin(np.unique(table["t"])[:hours])]
    columns = table[["x", "y"]], table["t"], table.filter(regex=r"^x\d"), table["resp"]
    return tuple(each.to_numpy(float) for each in columns)


def fit_peer(arrays: tuple[np.ndarray, ...], bandwidth: float | str, scale: float) -> Any:
    from pygwrx import GTWR

    xy, times, X, y = arrays
    peer = GTWR("gaussian", bandwidth, distance_combination="euclidean", tau=scale**2)
    return peer.fit(X, y, xy, times, compute_local_r2=False, compute_inference=False)


def one_fit() -> Row:
    """Local coefficients and the AICc at every row. Neither side computes standard errors."""
    arrays = panel()

    def ours() -> tuple[np.ndarray, float]:
        fit = fit_gtwr(*arrays, bandwidth=BANDWIDTH, time_scale=TIME_SCALE)
        return fit.coefficients(*arrays[:2]), fit.aicc

    first, _ = timed(ours)
    seconds, (coefficients, aicc) = timed(ours, repeats=5)
    peer_seconds, peer = timed(lambda: fit_peer(arrays, BANDWIDTH, TIME_SCALE))
    np.testing.assert_allclose(coefficients, np.c_[peer.intercept_, peer.coef_], atol=1e-6)
    np.testing.assert_allclose(aicc, peer.diagnostics_["aicc"], rtol=1e-6)
    return row(seconds, "pygwrx", peer_seconds, first_call_seconds=first)


def search() -> Row:
    """Bandwidth and time scale by AICc.

    pygwrx runs one bandwidth search for each time scale on a grid. One such search is run on the
    first hours, to count its evaluations and check its answer, and one evaluation is timed on the
    whole panel. The estimate is their product, times the size of its default grid.
    """
    arrays, part = panel(), panel(PART_HOURS)
    seconds, fit = timed(lambda: fit_gtwr(*arrays, criterion="aicc"), repeats=2)
    bandwidth, scale = fit.kernel.bandwidth, fit.kernel.time_scale

    peer = fit_peer(part, "aicc", scale)
    ours = fit_gtwr(*part, time_scale=scale, criterion="aicc")
    np.testing.assert_allclose(ours.kernel.bandwidth, peer.bandwidth_, rtol=0.02)
    evaluations = peer.bandwidth_selection_result_.evaluations

    xy, times, X, y = arrays
    distances = peer._distance_matrices(xy, times, xy, times, lambda_value=1)[2]
    design = np.c_[np.ones(len(y)), X]
    each, aicc = timed(
        lambda: peer._selection_score(
            bandwidth, design, y, distances, method="aicc", lambda_value=1
        )
    )
    np.testing.assert_allclose(fit.aicc, aicc, rtol=1e-6)
    return row(
        seconds,
        "pygwrx",
        each * evaluations * peer.lambda_grid_size,
        extrapolated=True,
        peer_seconds_per_evaluation=each,
        peer_evaluations_per_time_scale=evaluations,
        peer_time_scales=peer.lambda_grid_size,
    )


JOBS = {"gtwr_fit": one_fit, "gtwr_search": search}
