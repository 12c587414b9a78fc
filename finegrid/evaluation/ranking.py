"""Which error ranks models. Leaders, tests of differences and Shapley shares all ask here."""

import pandas as pd

# Columns of a table of scores: the error that ranks, and the skill that sets share out.
ERROR, SKILL = "rmse", "r2"


def squared_errors(predictions: pd.DataFrame) -> pd.Series:
    """For each prediction, the term of which `ERROR` is the root mean."""
    return (predictions["predicted"] - predictions["observed"]) ** 2


def ranked(scores: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a score, the best first."""
    return scores.dropna(subset=ERROR).sort_values(ERROR, kind="stable")


def best_rows(scores: pd.DataFrame) -> pd.DataFrame:
    """Each model's best row, the best model first."""
    return ranked(scores).drop_duplicates("model")
