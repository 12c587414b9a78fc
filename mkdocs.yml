site_name: finegrid
strict: true
# So that site/index.html opens from disk.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [tables.css]
hooks: [docs/reference/generate.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Starting:
      - your-city.md
      - choosing-a-model.md
      - coming-from.md
  - Inputs:
      - input-files.md
      - covariates.md
      - rates.md
      - simulated-city.md
  - Judging a map:
      - validation.md
      - uncertainty.md
      - scoring.md
      - sweeps.md
      - explanation.md
  - Outputs:
      - runs.md
      - report.md
      - dynamics.md
  - Models:
      - models/auto.md
      - models/bayes.md
      - models/gtwr.md
      - models/regression.md
      - models/dasymetric.md
      - models/outliers.md
  - Recipes:
      - hourly.md
      - csfc-recipe.md
      - land-use.md
      - electricity.md
  - Measurements:
      - accuracy.md
      - performance.md
  - Extending:
      - plugins.md
      - clusters.md
  - Reference:
      - reference/study-file.md
      - reference/command-line.md
      - reference/python.md
