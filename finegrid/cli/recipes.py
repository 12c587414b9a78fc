"""`finegrid recipe`: the experiments of a paper, on any study."""

from pathlib import Path
from typing import Annotated

import typer

from finegrid.cli.options import Out, Overwrite, StudyFile, Workers
from finegrid.cli.terminal import say, session, show

app = typer.Typer(
    help="Run the experiments of a paper on a study.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def csfc(
    study: StudyFile,
    out: Out,
    outside: Annotated[
        list[Path] | None,
        typer.Option(metavar="RASTER", help="Counts per cell to compare with. May be repeated."),
    ] = None,
    nodata: Annotated[float | None, typer.Option(help="No data in those rasters.")] = None,
    resolution: Annotated[
        list[float] | None,
        typer.Option(metavar="METRES", help="May be repeated. Default: 100, 200 and 500."),
    ] = None,
    central: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A central parent, for the filter. May be repeated."),
    ] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Measure what each step of CSFC gains, and map with all of them."""
    from finegrid.experiments.csfc.run import RESOLUTIONS, csfc_recipe
    from finegrid.runs.base import saved

    with session(workers):
        options = {"outside": outside or (), "nodata": nodata, "central": central or None}
        sizes = resolution or RESOLUTIONS
        run = saved("recipe csfc", csfc_recipe, study, out, overwrite, resolutions=sizes, **options)
    show(run.scores[["model", "protocol", "r2", "rmse", "mae", "status"]])
    say(f"Wrote {out / 'map.tif'}. Open {out / 'report.html'}")


@app.command()
def electricity(
    study: StudyFile,
    out: Out,
    outside: Annotated[
        Path | None, typer.Option(metavar="RASTER", help="Another map to compare with.")
    ] = None,
    year: Annotated[int | None, typer.Option(help="The year that the other map shows.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Compare, map and explain yearly counts with one forest."""
    from finegrid.experiments.electricity.run import electricity_recipe
    from finegrid.runs.base import saved

    with session(workers):
        options = {"outside": outside, "year": year}
        run = saved("recipe electricity", electricity_recipe, study, out, overwrite, **options)
    show(run.errors)
    say(f"Wrote {out / 'map.tif'}. Open {out / 'report.html'}")
