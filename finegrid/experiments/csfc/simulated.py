"""Stand-ins for published population rasters, for the simulated city."""

from pathlib import Path

from finegrid.io.writers import write_geotiff
from finegrid.models.area import Area
from finegrid.models.proportional import Proportional
from finegrid.runs.mapping import make_map
from finegrid.runs.sweeping import at_resolution
from finegrid.study.document import Study


def write_outside_rasters(study: Study, folder: Path) -> dict[str, Path]:
    """The districts' totals spread evenly over 1 km cells, and over built-up land at 100 m."""
    cover = {"landcover": study.covariates["landcover"]}
    districts = study.model_copy(update={"covariates": cover})
    districts = districts.replace(units={"allocate_from": "parent"})
    products = {"even": (Area(), 1000), "built-up": (Proportional(layer="landcover.built"), 100)}
    paths = {}
    folder.mkdir(exist_ok=True)
    for name, (model, resolution) in products.items():
        counts = make_map(at_resolution(districts, resolution), model, draws=0).map
        paths[f"Simulated {name} raster"] = path = folder / f"{name}.tif"
        write_geotiff(path, counts.grid, ["residents"], counts.raster)
    return paths
