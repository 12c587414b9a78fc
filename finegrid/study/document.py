"""A study: the frozen settings of a study file."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, model_validator

from finegrid.core.region import Region
from finegrid.covariates.activity import Activity
from finegrid.covariates.registry import AnyCovariate
from finegrid.models.base import Model
from finegrid.models.daily import day_by_day
from finegrid.models.parameters import LARGEST_SEED, require_valid
from finegrid.models.registry import MODELS, make_model
from finegrid.runtime.errors import InputError, unknown
from finegrid.study.base import BaseStudy
from finegrid.study.inputs import Inputs
from finegrid.study.settings import (
    AdjustSettings,
    CompareSettings,
    CountSettings,
    ExposureSettings,
    GridSettings,
    MapSettings,
    ReportSettings,
    SweepSettings,
    UnitSettings,
)


def _recorded(value: Any) -> Any:
    """In a run's record, a model that is another's parameter stands as its `repr`."""
    if isinstance(value, dict):
        return {key: _recorded(each) for key, each in value.items()}
    return repr(value) if isinstance(value, Model) else value


class Study(BaseStudy):
    """The contents of a study file. In Python, any `path` may be an object in memory."""

    # pydantic neither copies, compares nor pickles a slot, so a copy loads its own inputs.
    __slots__ = ("_inputs",)

    name: str = Field("Untitled study", description="The title of the report.")
    seed: int = Field(0, ge=0, le=LARGEST_SEED, description="The seed of folds, models and draws.")
    units: UnitSettings
    counts: CountSettings | None = None
    rates: dict[int, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        {}, description="A rate per head for each year, by which the counts are multiplied."
    )
    exposure: ExposureSettings | None = None
    grid: GridSettings
    adjust: AdjustSettings | None = None
    covariates: dict[str, AnyCovariate] = Field(
        {}, description="Covariates by name. Their sets enter in the order written."
    )
    models: Annotated[dict[str, dict[str, Any]], PlainSerializer(_recorded)] = Field(
        {}, description="Parameters by model name. The key `model` defines a variant of that one."
    )
    compare: CompareSettings = CompareSettings.model_validate({})
    sweep: SweepSettings | None = None
    map: MapSettings = MapSettings.model_validate({})
    report: ReportSettings = ReportSettings.model_validate({})
    day_by_day: bool = Field(False, description="Fit each calendar day on its own.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.units.count) == (self.counts is not None):
            raise ValueError("Give the counts once: as `count` under [units], or as [counts].")
        if self.units.allocate_from == "parent" and self.units.parent is None:
            raise ValueError('allocate_from = "parent" needs the key `parent` under [units].')
        activities = [name for name, each in self.covariates.items() if isinstance(each, Activity)]
        if self.adjust and self.adjust.activity not in activities:
            raise ValueError(unknown("activity under [adjust]:", self.adjust.activity, activities))
        if self.exposure and "model" not in self.map.model_fields_set:
            vars(self)["map"] = self.map.model_copy(update={"model": "bayes"})
        if problems := self.model_problems():
            raise ValueError("\n".join(problems))
        return self

    def model_problems(self) -> list[str]:
        """What is wrong with the models that the study sets up or names."""
        problems = []
        names = [*self.models, *MODELS.names()]
        spreading = [self.exposure.model] if self.exposure else []
        for name in (*self.compare.models, self.map.model, *spreading):
            if _plain(name) not in map(_plain, names):
                problems.append(unknown("model", name, names))
        wanted: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in self.models]
        for name, table in self.sweep.models.items() if self.sweep else ():
            wanted += [(name, {key: each}) for key in table for each in table[key]] or [(name, {})]
        for name, changes in wanted:
            try:
                self.model(name, **changes)
            except InputError as error:
                problems.append(str(error))
        return problems

    def model(self, name: str, /, **changes: Any) -> Model:
        """A new model with this study's parameters and seed, apart from any `changes`."""
        tables = {_plain(key): table for key, table in self.models.items()}
        table = self.models.get(name, tables.get(_plain(name)))
        if table is None and _plain(name) not in map(_plain, MODELS.names()):
            raise InputError(unknown("model", name, [*self.models, *MODELS.names()]))
        parameters = {"seed": self.seed} | dict(table or {}) | changes
        kinds = [parameters.pop(key) for key in list(parameters) if _plain(key) == "model"]
        model = make_model(str(kinds[0]) if kinds else name, **parameters)
        require_valid(model, name)
        return day_by_day(model) if self.day_by_day else model

    @property
    def inputs(self) -> Inputs:
        """What the settings name. Each input is loaded once per study, on first use."""
        if not hasattr(self, "_inputs"):
            # With a copy, the two do not refer to each other, and are freed without delay.
            object.__setattr__(self, "_inputs", Inputs(self.model_copy()))
        return object.__getattribute__(self, "_inputs")

    def region(self) -> Region:
        """Read every input and lay it on the grid. This is done once per study."""
        try:
            return self.inputs.region
        except InputError:
            # Whoever mends a file and tries again must get its new contents.
            object.__delattr__(self, "_inputs")
            raise

    def checksums(self) -> dict[str, str]:
        """A hash of the contents of every input."""
        return self.inputs.checksums


def _plain(name: str) -> str:
    return name.strip().lower()


def load_study(study: str | Path | Study) -> Study:
    """Read a study file. A study passes through as it is."""
    return Study.load(study)
