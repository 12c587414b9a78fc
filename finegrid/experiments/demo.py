"""`finegrid simulate` and `finegrid demo`: the simulated city, and a whole study of it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from finegrid.core.allocation import allocate
from finegrid.covariates import imagery
from finegrid.evaluation.comparison import cross_validate, on_all_sets
from finegrid.experiments import city
from finegrid.io.writers import write_geotiff
from finegrid.models.area import Area
from finegrid.models.proportional import Proportional
from finegrid.report.posterior import forms_section
from finegrid.runs.base import Run
from finegrid.runs.compare_run import CompareRun
from finegrid.runs.comparing import compare, own_skill
from finegrid.runs.folders import staged_folder
from finegrid.runs.mapping import make_map
from finegrid.runs.scoring import score
from finegrid.runs.sweeping import at_resolution
from finegrid.runtime.errors import require_choice
from finegrid.runtime.hashing import package_versions
from finegrid.runtime.messages import all_notes, noting
from finegrid.study.document import Study, load_study

log = logging.getLogger(__name__)
PAPERS_FORMS: dict[str, dict[str, Any]] = {
    "lm": {"weighting": "equal"},
    "gtwr": {"weighting": "equal"},
    "bayes": {"support": "unit", "unit_term": False, "time_terms": 0},
    "rf": {"robust": False},
    "xgboost": {"robust": False},
}


def simulate(
    out: str | Path, size: Any = "small", *, seed: int = 0, overwrite: bool = False, **options: Any
) -> Path:
    """Write the simulated city as ordinary files, and return the path of its study file."""
    record = {"command": "simulate", "name": "Simulated city", "size": size, "seed": seed}
    record |= options | {"versions": package_versions()}
    with staged_folder(Path(out), record, overwrite=overwrite) as folder:
        study = city.simulate(folder, size, seed=seed, **options)
    return Path(out) / study.name


def demo(out: str | Path, study: str = "hourly", *, overwrite: bool = False) -> pd.DataFrame:
    """Run one of `DEMOS` on the small simulated city, and return its scores."""
    require_choice("study", study, DEMOS)
    record: dict[str, Any] = {"command": "demo", "name": "Simulated city", "study_file": None}
    with staged_folder(Path(out), record, overwrite=overwrite) as folder:
        return DEMOS[study](folder, record)


def _hourly(folder: Path, record: dict[str, Any]) -> pd.DataFrame:
    """Compare six models, and map people by hour."""
    study = load_study(city.simulate(folder, "small"))
    blocks = gpd.read_parquet(folder / "truth" / "blocks.parquet", columns=["use", "geometry"])
    study = study.replace(report={"places": {"path": blocks, "category": "use"}})
    compared, mapped = compare(study, map=False), make_map(study, draws=200)
    record |= compared.manifest | mapped.manifest | record
    record["notes"] = all_notes(compared.manifest, mapped.manifest)
    with noting(record):
        forms = _bayes_forms(compared, folder / "truth")
        papers = _papers_table(compared)
        assert mapped.model is not None
        skill = own_skill(mapped.model, compared.region, study.seed)
        compared = replace(compared, map_skill=skill)
        compared.write(folder)
        mapped.write(folder)
    compared.report([forms_section(forms, papers), *mapped.sections()], record).write(folder)
    return compared.scores


def _papers_table(compared: CompareRun) -> pd.DataFrame:
    """The paper's five models under its own protocol, beside their default forms under ours."""
    models = {name: compared.study.model(name, **form) for name, form in PAPERS_FORMS.items()}
    holdouts, means = next(iter(compared.holdouts.values())), compared.region.at_unit_means()
    papers = cross_validate(means, models, compared.selections[-1:], holdouts).scores
    columns = ["model", "r2", "rmse", "mae"]
    ours = on_all_sets(compared.scores)[columns]
    return papers[columns].merge(ours, on="model", suffixes=("_paper", ""))


def _bayes_forms(compared: CompareRun, truth: Path) -> pd.DataFrame:
    """The default beside the paper's form, on all covariates and the same folds."""
    study, region, full = compared.study, compared.region, compared.selections[-1]
    model = study.model("bayes", **PAPERS_FORMS["bayes"])
    paper = cross_validate(region, {"paper": model}, [full], next(iter(compared.holdouts.values())))
    scores = pd.concat([compared.scores, paper.scores])
    scores = scores[scores["covariates"] == full.name].set_index("model").loc[["bayes", "paper"]]
    region = region.select(full.layers(region)[0])
    by_hour = truth / "blocks_hourly.parquet"
    hourly: dict[str, Any] = {"table": by_hour, "id": "block_id", "time": "time"}
    fits = *compared.refits.fit("bayes", [region.layers]), model.fit(region)
    maps = (allocate(region, fitted.predict) for fitted in fits)
    scored = (score(each, truth / "blocks.parquet", "population", **hourly) for each in maps)
    return scores.assign(misplaced=[each["misplaced"][0] for each in scored])


def _csfc(folder: Path, record: dict[str, Any]) -> pd.DataFrame:
    """Measure each step of CSFC on the residents, beside two simulated outside rasters."""
    from finegrid.experiments.csfc.run import csfc_recipe

    study = load_study(city.simulate(folder, "small").with_name("study_residents.toml"))
    run = csfc_recipe(study, outside=_outside_rasters(study, folder / "outside"))
    _keep(run, folder, record)
    return run.scores


def _outside_rasters(study: Study, folder: Path) -> dict[str, Path]:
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


def _land_use(folder: Path, record: dict[str, Any]) -> pd.DataFrame:
    """Classify the parcels of the town."""
    from finegrid.experiments.landuse.run import classify_land_use
    from finegrid.experiments.landuse.simulated import write_land_use_study

    run = classify_land_use(write_land_use_study(city.build_city("small"), folder))
    _keep(run, folder, record)
    return run.scores.reset_index()


def _electricity(folder: Path, record: dict[str, Any]) -> pd.DataFrame:
    """Map domestic electricity over seven years, with image features if PyTorch is installed."""
    from finegrid.experiments.electricity.run import electricity_recipe
    from finegrid.experiments.electricity.simulated import write_electricity_study

    images = imagery.is_installed()
    study = write_electricity_study(city.build_city("small"), folder, images=images)
    run = electricity_recipe(study, outside=folder / "inputs" / "product.tif")
    if not images:
        with noting(run.manifest):
            log.warning("This demo ran without image features. To add them: %s", imagery.INSTALL)
    _keep(run, folder, record)
    return run.compared.scores.drop_duplicates(["model", "rmse"], keep="last")


def _keep(run: Run, folder: Path, record: dict[str, Any]) -> None:
    run.write_with_report(folder)
    record |= run.manifest | record


# Each fills a folder, adds to the record that becomes its manifest, and returns its scores.
DEMOS = {"hourly": _hourly, "csfc": _csfc, "landuse": _land_use, "electricity": _electricity}
