"""Compare models on the simulated city: on held-out units, and against its finer true counts.

The two need not agree, since a model can get whole units right and still misplace people in them.
"""

import finegrid

MODELS = ["area", "lm", "rf", "additive"]

study = finegrid.load_study(finegrid.simulate("city").with_name("study_residents.toml"))
run = finegrid.compare(study.replace(compare={"ablation": "full", "folds": 5}), MODELS)

table = run.scores.set_index("model")[["rank", "skill", "r2"]]
for model in MODELS:
    mapped = finegrid.make_map(study, model)
    scores = finegrid.score(mapped, "city/truth/blocks.parquet", "population")
    table.loc[model, "misplaced"] = scores["misplaced"].iloc[0]
print(table.round(3))
print(run.model_differences.round(3).to_string())
