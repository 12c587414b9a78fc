"""The commands that lay polygons on a finished map."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from finegrid.cli.options import Overwrite, Workers
from finegrid.cli.terminal import keys_as_options, say, session, show
from finegrid.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


LayerOption = Annotated[str | None, _option("NAME", "The layer, in a file of several.")]
Crs = Annotated[str | None, _option("EPSG:CODE", "The polygons' CRS, if the file has it wrong.")]
Encoding = Annotated[str | None, _option("NAME", "The text encoding, if not UTF-8.")]
OverTime = Annotated[bool, typer.Option("--over-time", help="Take means over all time steps.")]


def aggregate(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder written by `map`.")],
    zones: Annotated[Path, typer.Argument(metavar="ZONES", help="A file of polygons.")],
    out: Annotated[Path, _option("FILE.csv", "The table to write.")],
    id: Annotated[str | None, _option("COLUMN", "The column that names the zones.")] = None,
    over_time: OverTime = False,
    layer: LayerOption = None,
    crs: Crs = None,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Sum a finished map over any polygons, with intervals if it has draws."""
    from finegrid.runs.aggregating import aggregate

    _require_csv(out, run, zones)
    reading = {"layer": layer, "crs": crs, "encoding": encoding}
    with session(workers), keys_as_options("id", *reading):
        sums = aggregate(run, zones, id=id, over_time=over_time, **reading)
    _write(out, sums, "aggregate", overwrite)


def score(
    map: Annotated[Path, typer.Argument(metavar="MAP", help="A run folder, or a raster.")],
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="A file of polygons.")],
    count: Annotated[str | None, _option("COLUMN", 'True counts, or a pattern like "H*".')] = None,
    table: Annotated[Path | None, _option("FILE", "A long or wide table of the counts.")] = None,
    id: Annotated[str | None, _option("COLUMN", "The ids that join TRUTH and the table.")] = None,
    table_id: Annotated[str | None, _option("COLUMN", "The table's ids, if named apart.")] = None,
    time: Annotated[str | None, _option("COLUMN", "The times of a long table.")] = None,
    scale: Annotated[float, _option("X", "Multiply the true counts by this.")] = 1.0,
    step: Annotated[str | None, _option("LABEL", "Score one time step of the map.")] = None,
    over_time: OverTime = False,
    within: Annotated[Path | None, _option("FILE", "Limit a raster to these polygons.")] = None,
    nodata: Annotated[float | None, _option("X", "A raster's untagged mark of no data.")] = None,
    classes: Annotated[str, _option("truth|map", "Whose density sets the classes.")] = "truth",
    tolerance: Annotated[
        float | None, _option("X", "Slack in coverage. Default: 0.5 for whole counts, else 0.")
    ] = None,
    exposure: Annotated[
        str | None, _option("COLUMN", "For rates: the true people at risk.")
    ] = None,
    missing: Annotated[list[str] | None, _option("VALUE", "A mark of an unknown count.")] = None,
    zero: Annotated[list[str] | None, _option("VALUE", "A sign for a count of zero.")] = None,
    time_kind: Annotated[str | None, _option("KIND", "What numbered times count.")] = None,
    timezone: Annotated[str | None, _option("ZONE", "The zone of the truth's local times.")] = None,
    layer: LayerOption = None,
    crs: Crs = None,
    encoding: Encoding = None,
    out: Annotated[Path | None, _option("FILE.csv", "Also write the scores here.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Score a run folder or any raster of counts against finer counts."""
    from finegrid.runs.scoring import score

    if out:
        _require_csv(out, map, truth, table, within)
    joining: dict[str, Any] = {"table": table, "id": id, "table_id": table_id, "time": time}
    choosing = {"step": step, "over_time": over_time, "within": within, "nodata": nodata}
    scoring = {"scale": scale, "classes": classes, "tolerance": tolerance, "exposure": exposure}
    reading = {"layer": layer, "crs": crs, "encoding": encoding, "timezone": timezone}
    reading["time_kind"] = time_kind
    options: dict[str, Any] = joining | choosing | scoring | reading
    with session(workers), keys_as_options("count", "missing", "zero", *options):
        scores = score(map, truth, count, missing=missing or (), zero=zero or (), **options)
    overall, inside = (f"{scores[name].iloc[0]:.2%}" for name in ("misplaced", "misplaced_inside"))
    say(f"Misplaced share: {overall}")
    if inside != overall:
        say(f"Inside the truth's polygons: {inside}. The rest is what the map has outside them.")
    show(scores)
    if out:
        _write(out, scores, "score", overwrite)


def _require_csv(out: Path, map: Path, *inputs: Path | None) -> None:
    from finegrid.io.ownership import nearest_folder, spare_inputs
    from finegrid.runs.folders import require_apart
    from finegrid.runs.manifests import MANIFEST

    if out.suffix.lower() != ".csv":
        raise InputError(f"{out}: the table is written as CSV. Give --out a name that ends .csv.")
    nearest_folder(out.parent)
    spare_inputs([out], [each.absolute() for each in inputs if each])
    if (map / MANIFEST).is_file():
        require_apart(out, map)


def _write(out: Path, table: "pd.DataFrame", command: str, overwrite: bool) -> None:
    from finegrid.io.ownership import staged_files
    from finegrid.io.writers import write_csv

    with staged_files(out.parent, command, overwrite=overwrite) as stage:
        write_csv(stage / out.name, table)
    say(f"Wrote {out}")
