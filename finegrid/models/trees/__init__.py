"""Trees on plain arrays: a forest grower, a predictor for any sum of trees, and a classifier."""

from finegrid.models.trees.convert import from_sklearn, from_xgboost
from finegrid.models.trees.ensemble import Ensemble, Nodes
from finegrid.models.trees.growing import Forest, grow_forest

__all__ = ["Ensemble", "Forest", "Nodes", "from_sklearn", "from_xgboost", "grow_forest"]
