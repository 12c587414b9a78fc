"""Models by name."""

from typing import Any

from finegrid.models.base import Model
from finegrid.models.corrections import Corrected
from finegrid.runtime.errors import InputError, unknown
from finegrid.runtime.registry import Registry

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
        "typical": "finegrid.models.typical:Typical",
        "auto": "finegrid.models.auto:Auto",
    },
)
COMPARED = ("lm", "gtwr", "bayes", "rf", "xgboost", "csfc")


def make_model(name: str, /, *, seed: int = 0, **parameters: Any) -> Model:
    """A new model of a registered name. The seed goes to those that have one.

    Any model takes `corrections`, and with it the other parameters of `Corrected`.
    """
    model = MODELS[name]()
    known = model.get_params(deep=False)
    offered = Corrected(model).get_params(deep=False).keys() - known.keys() - {"model"}
    spellings = {key.lower(): key for key in [*offered, *known]}
    parameters = {
        key if key in known else spellings.get(key.lower().replace("-", "_"), key): value
        for key, value in parameters.items()
    }
    if "seed" in known:
        parameters.setdefault("seed", seed)
    correcting = {key: parameters.pop(key) for key in offered & parameters.keys()}
    for key in parameters.keys() - known.keys():
        raise InputError(unknown(f"parameter of model {name!r}:", key, [*known, *sorted(offered)]))
    if correcting and "corrections" not in correcting:
        raise InputError(
            f"{min(correcting)} sets up a correction, and model {name!r} has none. Name them, as "
            'in corrections = ["buildings", "filter"].'
        )
    model.set_params(**parameters)
    # An empty list leaves the model as it is, posterior and all.
    plain = correcting.get("corrections", []) in ([], ())
    return model if plain else Corrected(model, **correcting)
