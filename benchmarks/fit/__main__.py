"""Fit the named stages, or all in order, and rewrite the two files of constants.

`finegrid/lessons.json` is fitted on all cities. `left_out.json` has a fit without each city.
"""

import json
import logging
import sys
from pathlib import Path

import finegrid
from benchmarks.cases import ALL, LEFT_OUT, city_of
from benchmarks.fit import intervals, maps, rates
from finegrid.core.lessons import shipped

SHIPPED = Path(finegrid.__file__).with_name("lessons.json")
# Each takes and gives constants by the city left out, which is None for the fit on all.
STAGES = {
    "stack": maps.fit_stack,
    "typical": maps.fit_typical,
    "blend": maps.fit_blend,
    "scatter": intervals.fit_scatter,
    "rate": rates.fit_rate,
}


def main(stages: list[str]) -> None:
    if unknown := set(stages) - set(STAGES):
        sys.exit(f"Unknown stages {sorted(unknown)}. Choose from {list(STAGES)}.")
    logging.disable(logging.WARNING)
    earlier = json.loads(LEFT_OUT.read_text())
    fits = {None: dict(shipped())} | {city: earlier.get(city, {}) for city in map(city_of, ALL)}
    for stage in stages or STAGES:
        for city, found in STAGES[stage](fits).items():
            kept = {key: value for key, value in fits[city].items() if key.split(".")[0] != stage}
            found = {f"{stage}.{name}": float(f"{value:.3g}") for name, value in found.items()}
            fits[city] = dict(sorted((kept | found).items()))
        SHIPPED.write_text(json.dumps(fits[None], indent=2) + "\n")
        lines = [f'"{city}": {json.dumps(each)}' for city, each in fits.items() if city]
        LEFT_OUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        shipped.cache_clear()
        print(f"Fitted {stage}.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
