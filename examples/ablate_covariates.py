"""Find out which covariate sets matter in the simulated city, by trying all their subsets."""

import finegrid

study = finegrid.load_study(finegrid.simulate("city").with_name("study_residents.toml"))
chosen = {name: study.covariates[name] for name in ("landcover", "buildings", "pois")}
study = finegrid.Study(
    units=study.units,
    grid=study.grid,
    covariates=chosen,
    compare={"ablation": "all_subsets", "folds": 5},
)
run = finegrid.compare(study, ["additive"])

print(run.scores[["model", "covariates", "rank", "skill", "r2"]].round(3))
print(run.shapley.round(3))  # each set's share of the skill, over all orders of entry
print(run.set_differences.round(3).to_string())  # whether its gain is more than chance
