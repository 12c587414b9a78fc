"""Mapping a study with several count columns."""

from dataclasses import replace

from sklearn.base import clone

from finegrid.core.allocation import Level, allocate
from finegrid.core.groups import reconcile
from finegrid.core.maps import CountMap
from finegrid.core.parallel import run_tasks
from finegrid.core.region import Region
from finegrid.models.base import Model


def map_groups(total: CountMap, model: Model, region: Region, allocate_from: Level) -> CountMap:
    """Fit the model to each group in turn, and give the total map with its groups."""
    groups = {}
    for name, counts in region.units.groups.items():
        group = region.with_counts(counts)
        [fitted] = run_tasks(clone(model).fit, [group.observed()], label=f"Fitting {name}")
        groups[name] = allocate(group, fitted.predict, allocate_from=allocate_from).counts
    zones = region.units.parents() if allocate_from == "parent" else region.units.ids
    return reconcile(replace(total, groups=groups), zones)
