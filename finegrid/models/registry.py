"""Models by name."""

from typing import Any

from finegrid.core.errors import InputError, unknown
from finegrid.core.registry import Registry
from finegrid.models.base import Model

MODELS: Registry[Model] = Registry(
    "model",
    "finegrid.models",
    {
        "area": "finegrid.models.area:Area",
        "lm": "finegrid.models.linear:Linear",
        "gtwr": "finegrid.models.gtwr:GTWR",
        "bayes": "finegrid.models.bayes:Bayes",
        "rf": "finegrid.models.forest:RandomForest",
        "xgboost": "finegrid.models.xgboost:XGBoost",
        "csfc": "finegrid.models.csfc:CSFC",
        "proportional": "finegrid.models.proportional:Proportional",
        "pycnophylactic": "finegrid.models.pycnophylactic:Pycnophylactic",
        "gwr": "finegrid.models.gwr:GWR",
        "mgwr": "finegrid.models.gwr:MGWR",
        "additive": "finegrid.models.additive:Additive",
        "boosted": "finegrid.models.boosted:Boosted",
        "auto": "finegrid.models.auto:Auto",
    },
)
COMPARED = ("lm", "gtwr", "bayes", "rf", "xgboost", "csfc")


def make_model(name: str, *, seed: int = 0, **parameters: Any) -> Model:
    """A new model of a registered name. The seed goes to those that have one."""
    model = MODELS[name]()
    known = model.get_params(deep=False)
    for key in parameters.keys() - known.keys():
        raise InputError(unknown(f"parameter of model {name!r}:", key, known))
    return model.set_params(**parameters, **({"seed": seed} if "seed" in known else {}))
