"""The 24 landscape metrics, in the units and conventions of FRAGSTATS."""

import numpy as np
import pandas as pd

from finegrid.core.arrays import Floats, ratio, sum_by
from finegrid.spatial.patches import fewest_sides

IMPERVIOUS, VEGETATION = 0, 1
# A suffix restricts a metric to the patches of impervious surface (i) or of vegetation (v).
METRICS = (
    *("PLAND_i", "AREA_MN", "AREA_MN_i", "AREA_MN_v", "MESH_i", "MESH_v", "ED", "SHDI"),
    *("SHAPE_SD", "SHAPE_MN_i", "PD", "PD_v", "LPI", "CONTIG_MN", "ENN_MN", "ENN_SD"),
    *("CL_i", "CL_v", "COH_i", "COH_v", "AI_i", "AI_v", "LSI_i", "GYR_SD_v"),
)


def landscape_metrics(
    patches: pd.DataFrame, zones: int, *, impervious: int = IMPERVIOUS, vegetation: int = VEGETATION
) -> pd.DataFrame:
    """One row per zone, from the table of `find_patches`.

    A metric is NaN where it is not defined, such as the mean size of no patches. The share,
    density and mesh size of an absent class are 0. A zone with no pixels has only NaN.
    """
    everything = _Patches(patches, zones)
    pixels, area = everything.sum("pixels"), everything.sum("area")
    metrics = _landscape_level(everything, area)
    for suffix, cover in (("i", impervious), ("v", vegetation)):
        of_class = _class_level(_Patches(patches[patches["cover"] == cover], zones), pixels, area)
        metrics |= {f"{name}_{suffix}": values for name, values in of_class.items()}
    table = pd.DataFrame({name: metrics[name] for name in METRICS})
    table[pixels == 0] = np.nan
    return table


class _Patches:
    """Statistics per zone of a column of the patch table, or of values in its order."""

    def __init__(self, table: pd.DataFrame, zones: int) -> None:
        self.table, self.zones, self.zone = table, zones, table["zone"].to_numpy()
        self.count = np.bincount(self.zone, minlength=zones).astype(float)

    def __getitem__(self, column: str | Floats) -> Floats:
        return self.table[column].to_numpy(float) if isinstance(column, str) else column

    def sum(self, column: str | Floats) -> Floats:
        return sum_by(self.zone, np.nan_to_num(self[column]), self.zones)

    def mean(self, column: str | Floats) -> Floats:
        return ratio(self.sum(column), self.sum(np.isfinite(self[column]) * 1.0), np.nan)

    def sd(self, column: str) -> Floats:
        return np.sqrt(self.mean((self[column] - self.mean(column)[self.zone]) ** 2))


def _landscape_level(patches: _Patches, area: Floats) -> dict[str, Floats]:
    largest = np.zeros(patches.zones)
    np.maximum.at(largest, patches.zone, patches["area"])
    of_class = patches.table.groupby(["zone", "cover"])["area"].transform("sum").to_numpy()
    surprise = np.log(area[patches.zone] / of_class)
    return {
        "AREA_MN": patches.mean("area"),
        "ED": ratio(patches.sum("edge") / 2, area),
        "SHDI": ratio(patches.sum(patches["area"] * surprise), area),
        "SHAPE_SD": patches.sd("shape"),
        "PD": 100 * ratio(patches.count, area),
        "LPI": 100 * ratio(largest, area),
        "CONTIG_MN": patches.mean("contig"),
        "ENN_MN": patches.mean("enn"),
        "ENN_SD": patches.sd("enn"),
    }


def _class_level(patches: _Patches, all_pixels: Floats, area: Floats) -> dict[str, Floats]:
    pixels, sides = patches.sum("pixels"), patches.sum("sides")
    share, fewest = ratio(pixels, all_pixels), fewest_sides(pixels)
    aggregation = ratio(4 * pixels - sides, 4 * pixels - fewest, np.nan)
    scale = np.where((aggregation < share) & (share < 0.5), share, 1 - share)
    loose = ratio(sides, patches.sum(patches["sides"] * np.sqrt(patches["pixels"])), np.nan)
    return {
        "PLAND": 100 * share,
        "AREA_MN": patches.mean("area"),
        "MESH": ratio(patches.sum(patches["area"] ** 2), area),
        "SHAPE_MN": patches.mean("shape"),
        "PD": 100 * ratio(patches.count, area),
        "CL": ratio(aggregation - share, scale, np.nan),
        "COH": 100 * ratio(1 - loose, 1 - np.maximum(all_pixels, 1) ** -0.5, np.nan),
        "AI": 100 * aggregation,
        "LSI": ratio(sides, fewest, np.nan),
        "GYR_SD": patches.sd("gyrate"),
    }
