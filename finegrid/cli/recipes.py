"""`finegrid recipe`: the experiments of a paper, on any study."""

from pathlib import Path
from typing import Annotated

import typer

from finegrid.cli.terminal import say, session, show

app = typer.Typer(
    help="Run the experiments of a paper on a study.", no_args_is_help=True, rich_markup_mode=None
)


@app.command()
def csfc(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study file (TOML).")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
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
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Write into a folder that holds other work.")
    ] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Cores to use. Default: all.")] = None,
) -> None:
    """Measure what each step of CSFC gains, and map with all of them."""
    from finegrid.experiments.csfc.run import RESOLUTIONS, csfc_recipe
    from finegrid.experiments.study import load_study
    from finegrid.io.folders import require_free

    with session(workers):
        settings = load_study(study)
        require_free(out, "recipe csfc", settings.name, overwrite=overwrite)
        run = csfc_recipe(
            settings,
            outside=outside or (),
            nodata=nodata,
            resolutions=resolution or RESOLUTIONS,
            central=central or None,
        )
        run.save(out, overwrite=overwrite)
    show(run.scores[["model", "protocol", "r2", "rmse", "mae", "status"]])
    say(f"Wrote {out / 'map.tif'}. Open {out / 'report.html'}")
