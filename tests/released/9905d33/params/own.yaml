model:
  name: ../checkpoint
  dtype: float32
dataset: ../shots.csv
analysis: {draws: 2, subsample: 0}
