# A served model answers with a mark's number. Not run: give your server and its name for the model.
model:
  name: your-model
  endpoint: http://localhost:8000/v1
task:
  base: mark
  question: Click "{target}". Each control has a number on a yellow badge beside its label.
  prefill: Click [
  ending: "]"
dataset: ../data/marks/items.csv
cohorts:
  behavior: 300
