analysis:
  draws: 2
  folds: 4
  rank: 4
  ranks:
  - 2
  - 4
  subsample: 3
cohorts:
  behavior: 16
  geometry: 32
model:
  dtype: float32
  name: planted/model
rule: calibrated
