"""The command line: argument parsing only. Each command imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from finegrid.cli import recipes, zones
from finegrid.cli.options import Out, Overwrite, StudyFile, Workers
from finegrid.cli.terminal import keys_as_options, say, session, show
from finegrid.runtime.errors import InputError

app = typer.Typer(
    help="Turn counts per polygon into fine grids.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")
]
SCORES = ["model", "covariates", "rank", "skill", "r2", "rmse", "mae", "status"]


@app.command()
def demo(
    study: Annotated[
        str, typer.Option(metavar="NAME", help="hourly, csfc, landuse or electricity.")
    ] = "hourly",
    out: Out = Path("finegrid-demo"),
    overwrite: Overwrite = False,
    workers: Workers = None,
) -> None:
    """Run a whole study on the simulated city."""
    from finegrid.experiments.demo import demo

    with session(workers):
        scores = demo(out, study, overwrite=overwrite)
    show(scores.filter(SCORES) if "model" in scores else scores)
    say(f"Open {out / 'report.html'}")


@app.command()
def simulate(
    out: Out,
    size: Annotated[str, typer.Option(help="small, paper or national.")] = "small",
    plan: Annotated[str, typer.Option(help="monocentric, polycentric or coastal.")] = "monocentric",
    scale: Annotated[float, typer.Option(help="Multiplies the national size.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another city.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write the simulated city as ordinary files."""
    from finegrid.experiments.demo import simulate

    with session():
        study = simulate(out, size, seed=seed, overwrite=overwrite, plan=plan, scale=scale)
    say(f"Wrote {study}")


@app.command()
def init(
    units: Annotated[Path, typer.Argument(metavar="UNITS", help="A file of polygons.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file.")] = Path("study.toml"),
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="The unique ids.")] = None,
    count: Annotated[str | None, typer.Option(metavar="COLUMN", help="The counts.")] = None,
    layer: Annotated[str | None, typer.Option(help="The layer of a file with several.")] = None,
    crs: Annotated[str | None, typer.Option(help="The CRS of a file that has none.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If the text is not UTF-8.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a commented study file to start from."""
    from finegrid.study.starting import init_study

    reading = {"layer": layer, "crs": crs, "encoding": encoding}
    with session(), keys_as_options("id", "count", *reading):
        init_study(units, out, id=id, count=count, overwrite=overwrite, **reading)
    say(f"Wrote {out}. Add covariates to it, then run: finegrid check {out}")


@app.command()
def check(study: StudyFile) -> None:
    """Read and check every input, and fit nothing."""
    from finegrid.study.checking import check

    with session():
        found = check(study)
    for name, value in found.job.items():
        say(f"{name:>11}  {value}")
    show(found.covariates, percent="covered")
    show(found.layers, percent="missing")
    found.raise_problems()


@app.command()
def compare(
    study: StudyFile,
    out: Out,
    models: Annotated[str, typer.Option(help="Model names, separated by commas.")] = "",
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Cross-validate models under covariate sets."""
    from finegrid.evaluation.resuming import resumable
    from finegrid.runs.base import saved
    from finegrid.runs.comparing import compare

    with session(workers, scheduler), resumable():
        names = models.replace(",", " ").split()
        run = saved("compare", compare, study, out, overwrite, models=names)
    show(run.scores[SCORES])
    say(f"Open {out / 'report.html'}")


@app.command("map")
def map_(
    study: StudyFile,
    out: Out,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model to use.")] = None,
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Also map the uncertainty, from N draws.")
    ] = None,
    exceed: Annotated[
        list[float] | None,
        typer.Option(metavar="X", help="Also map the probability that a cell holds more than X."),
    ] = None,
    exceed_rate: Annotated[
        list[float] | None,
        typer.Option(metavar="X", help="With an exposure: the same for a risk above X."),
    ] = None,
    unconstrained: Annotated[
        bool, typer.Option("--unconstrained", help="Let the totals of the draws vary too.")
    ] = False,
    overwrite: Overwrite = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Fit on all units and map, keeping every total."""
    from finegrid.runs.base import saved
    from finegrid.runs.mapping import make_map

    with session(workers, scheduler):
        constrained = False if unconstrained else None
        options = {"model": model, "draws": draws, "exceed": exceed, "constrained": constrained}
        saved("map", make_map, study, out, overwrite, exceed_rate=exceed_rate, **options)
    say(f"Wrote {out / 'map.tif'}. Open {out / 'report.html'}")


app.command()(zones.aggregate)
app.command()(zones.score)
app.add_typer(recipes.app, name="recipe")


@app.command()
def landuse(
    study: StudyFile, out: Out, overwrite: Overwrite = False, workers: Workers = None
) -> None:
    """Classify the land use of parcels."""
    from finegrid.experiments.landuse.run import classify_land_use
    from finegrid.runs.base import saved
    from finegrid.study.landuse.document import LandUseStudy

    with session(workers):
        run = saved("landuse", classify_land_use, LandUseStudy.load(study), out, overwrite)
    show(run.scores.reset_index())
    say(f"Wrote {out / 'parcels.gpkg'}. Open {out / 'report.html'}")


def main() -> None:
    """Exit with 0 when done, 2 on bad input, and 1 on anything else."""
    try:
        app()
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(2) from None
    except (OSError, MemoryError) as error:
        typer.echo(f"Error: {str(error) or 'out of memory'}", err=True)
        raise SystemExit(1) from None
