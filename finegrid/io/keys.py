"""The base of every table in a study file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from finegrid.core.errors import unknown


class Keys(BaseModel):
    """Frozen settings whose keys may be in any letter case. A wrong one gets the nearest name."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        keys = {str(key).lower().replace("-", "_"): value for key, value in table.items()}
        if len(keys) < len(table):
            raise ValueError("a key is given twice, in different spellings. Keep one")
        if strange := [key for key in keys if key not in cls.model_fields]:
            raise ValueError(" ".join(unknown("key", key, cls.model_fields) for key in strange))
        return keys
