"""The two constants of rates, each the best of a few values on the shares known at two levels."""

from dataclasses import replace

import numpy as np

import finegrid
from benchmarks.cases import city_of
from benchmarks.rate_cases import SHARES, share_scores, share_study
from finegrid.core.allocation import allocate
from finegrid.models.bayes import Bayes
from finegrid.runs.map_run import MapRun
from finegrid.uncertainty.rates import rate_dispersion

SMOOTHINGS, FIELDS = (0.25, 0.4, 0.55, 0.7, 1), (1.25, 1.5, 1.75, 2, 2.25)


def fit_rate(fits):
    """`smoothing` has the least mean log error, and `field` the coverages nearest to 90%."""
    studies = {name: share_study(name, lessons=fits[city_of(name)]) for name in SHARES}

    def errors(name):
        region = studies[name].region()
        for value in SMOOTHINGS:
            model = Bayes(lessons={"rate.smoothing": value}).fit(region)
            yield np.log(share_scores(name, MapRun(allocate(region, model.predict), {}))["share"])

    def misses(name):
        # Coverage hardly depends on the smoothing, so one that no fit chose serves them all.
        model = Bayes(lessons={"rate.smoothing": 0.5})
        run = finegrid.make_map(studies[name], model, draws=200)
        for value in FIELDS:
            table = rate_dispersion(run.map, run.region.xy, {"rate.field": value})
            spread = replace(run.uncertainty, draws=replace(run.draws, dispersion=table), risk=None)
            yield (share_scores(name, replace(run, uncertainty=spread))["coverage"] - 0.9) ** 2

    found = {city: {} for city in fits}
    for key, values, loss in ("smoothing", SMOOTHINGS, errors), ("field", FIELDS, misses):
        losses = {city_of(name): np.array(list(loss(name))) for name in SHARES}
        for city in fits:
            found[city][key] = values[sum(v for k, v in losses.items() if k != city).argmin()]
    return found
