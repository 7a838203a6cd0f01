agent:
  base: stand-in
  digits: 1
  frame: 10
  longest_reply: 6
  prompt: Click {target}
analysis:
  draws: 2
  edit_anyway: true
  folds: 4
  rank: 4
  ranks:
  - 2
  - 4
  subsample: 0
cohorts:
  behavior: 4
  geometry: 16
dataset: ../shots/set.csv
model:
  dtype: float32
  name: ../checkpoint
route:
  choosing: 2
  draws: 1
  heads: 2
  maps: 2
  testing: 4
task: click
