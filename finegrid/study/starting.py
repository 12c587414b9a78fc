"""`finegrid init`: a commented study file for a file of polygons."""

import json
import logging
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from finegrid.core.grid import Grid
from finegrid.core.units import Units
from finegrid.io.counts import read_units
from finegrid.io.documents import validate
from finegrid.io.names import words
from finegrid.io.options import VectorOptions
from finegrid.io.ownership import spare_inputs, staged_files
from finegrid.io.vectors import Features, read_features
from finegrid.runtime.errors import InputError, listing

log = logging.getLogger(__name__)

# From the most telling name to the least. They fit a name's words: "discount" is no count.
ID_NAMES = (
    r"\bid$|geoid",
    r"\b(cod|cd|cve|c[oó]digo|fips)\b|code\b|cd$",
    r"id$",
    r"name|\b(nom|nombre|nome)\b",
    r"",
)
COUNT_NAMES = (
    r"^(population|pop|count|total|poblaci[oó]n|popula[cç][aã]o|personas|pessoas)$",
    r"pop(tot|est|ul|olaz|n?\b)|\bpob(tot|lac|\b)|inhab|people|kwh"
    r"|\b(resident(s|es|i)?|person(s|as|en|nes)|pessoas|moradores|h?abitant(s|es|i)|einwohner"
    r"|ewz|inwoners|bev(ö|oe|o)lk(erung|ing)|befolkning|asukkaita|jinko)\b|人口|인구",
    r"\bcount$|\btotal",
)
NOT_COUNTS = r"dens|\b(pct|percent|share|rate|per|km|id|cod|code|name)\b"
# A GIS adds these, and renumbers them when a file is saved again.
ROW_NUMBERS = r"(ogc_)?fid|objectid"
RESOLUTIONS = (100, 250, 500, 1000, 2500, 5000, 10_000)
# A first map should take seconds.
FIRST_CELLS = 2_000_000
FOLDS = 10

TEMPLATE = """\
# A finegrid study. Paths are relative to this file. Remove a leading "# " to use a line.
#   finegrid check {file}
#   finegrid map {file} --out map
#   finegrid compare {file} --out comparison

format = 1
name = {name}
seed = 0

# The polygons whose counts are known.
[units]
{units}
# parent = "district"       # a column that names a coarser level
# missing = ["<5", -1]      # codes that stand for "not known"
# zero = ["-"]              # signs that stand for exactly zero

# Counts in a table of their own, in place of `count` above. Without `time` and `count`, every
# header such as H6 or 2020 is a time step.
# [counts]
# path = "counts.csv"
# id = {id}
# time = "hour"
# time_kind = "hour"        # or "month", "year", "step": what numbered times count
# count = "population"

[grid]
resolution = {resolution}  # metres

# Covariates tell where inside a unit its count lies. Without any, it is spread evenly.
# Buildings help most. Any CRS will do. docs/covariates.md in finegrid has all kinds and keys.
# [covariates.buildings]
# kind = "buildings"
# path = "buildings.gpkg"
# height = "height"
# category = "use"

# [covariates.pois]
# kind = "pois"
# path = "pois.csv"
# x = "lon"
# y = "lat"
# crs = "EPSG:4326"
# category = "category"

# [covariates.landcover]
# kind = "landcover"
# path = "landcover.tif"    # a raster of class codes

# [covariates.lights]
# kind = "nightlights"
# path = "radiance.tif"     # a band per month or year

# [covariates.greenness]
# kind = "raster"
# path = "ndvi.tif"
# nature = "level"          # averaged; or "amount", which adds up; or "share"

# [covariates.water]
# kind = "mask"
# path = "water.gpkg"

# [map]
# model = "rf"

{compare}
"""


def init_study(
    units: str | Path,
    out: str | Path = "study.toml",
    *,
    id: str | None = None,
    count: str | None = None,
    overwrite: bool = False,
    **reading: str | None,
) -> Path:
    """Write a study file that runs as it is. `reading` takes keys such as `layer` and `crs`.

    Columns that are not given are chosen by name, and the choice is reported.
    """
    out, units = Path(out), Path(units)
    spare_inputs([out], units.absolute())
    reading = {key: value for key, value in reading.items() if value is not None}
    options = validate(reading, VectorOptions, source="init", folder=Path())
    features = read_features(units, options=options, geometry="polygon", keep_empty=True)
    id = id or _id_column(features)
    count = count or _count_column(features, id)
    found = read_units(units, id=id, count=count, options=options)
    keys = {"path": _relative(units, out.parent), **reading, "id": id, "count": count}
    lines = [f"{key} = {_quoted(value)}" for key, value in keys.items() if value]
    if count is None:
        lines.append('# count = "population"')
        log.warning("%s holds no counts. Fill in [counts] in %s.", features.name, out.name)
    else:
        log.info("The ids are %r, and the counts are %r.", id, count)
    text = TEMPLATE.format(
        file=out.name,
        name=_quoted(units.stem),
        units="\n".join(lines),
        id=_quoted(id),
        resolution=_resolution(found),
        compare=_compare_table(int(found.observed.sum())),
    )
    with staged_files(out.parent, f"init {keys['path']}", overwrite=overwrite) as stage:
        (stage / out.name).write_text(text, "utf-8")
    return out


def _id_column(features: Features) -> str:
    unique = []
    for column in features.columns:
        with suppress(InputError):
            ids = pd.Index(features.ids(column))
            is_measure = ids.str.fullmatch(r"-?\d*\.\d+").any()
            if ids.is_unique and not is_measure and not _like_counts(features, [column]):
                unique.append(column)
    own = [column for column in unique if not re.fullmatch(ROW_NUMBERS, column, re.I)]
    if not (columns := _matching(own or unique, ID_NAMES)):
        raise InputError(
            f"{features.name}: no column of {listing(features.columns, 20)} looks like a unique "
            "id. Name one with --id, or add one."
        )
    return columns[0]


def _count_column(features: Features, id: str) -> str | None:
    """The one column that is named like a count. A map of the wrong one would look right."""
    others = [each for each in features.columns if each != features.columns[features.position(id)]]
    named = _like_counts(features, others)
    if len(named) > 1:
        raise InputError(f"{features.name}: {listing(named)} may be counts. Choose with --count.")
    if not named and others:
        log.info("If one of %s holds the counts, name it with --count.", listing(others, 20))
    return named[0] if named else None


def _like_counts(features: Features, columns: list[str]) -> list[str]:
    """The columns with digits that are named most like counts. POBLACION may name a town."""
    named = [each for each in columns if _matching([each], COUNT_NAMES)]
    fitting = [
        each
        for each in named
        if not _matching([each], (NOT_COUNTS,))
        and features.frame.iloc[:, features.position(each)].astype(str).str.match(r"\s*\d").any()
    ]
    return _matching(fitting, COUNT_NAMES)


def _matching(columns: list[str], patterns: tuple[str, ...]) -> list[str]:
    """The columns that fit the first pattern that any fits."""
    # The mark keeps "pop_65" from passing for a plain "pop".
    spelled = {each: "# " * any(map(str.isdigit, each)) + " ".join(words(each)) for each in columns}
    found = ([each for each in columns if re.search(form, spelled[each])] for form in patterns)
    return next(filter(None, found), [])


def _resolution(units: Units) -> int:
    coarsest = Grid.covering(units.geometry, RESOLUTIONS[-1])
    cells = coarsest.size * (RESOLUTIONS[-1] / np.array(RESOLUTIONS)) ** 2
    return RESOLUTIONS[min(int((cells > FIRST_CELLS).sum()), len(RESOLUTIONS) - 1)]


def _compare_table(units: int) -> str:
    models = '# models = ["lm", "rf", "additive"]'
    if 2 <= units < FOLDS:
        return f"[compare]\nfolds = {units}\n{models}"
    return f"# [compare]\n# folds = {FOLDS}\n{models}"


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # They are on different drives.
        return path.resolve().as_posix()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
