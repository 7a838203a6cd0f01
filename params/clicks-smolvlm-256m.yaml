# The adapter of train-histories.yaml, on a theme that no training saw. `make clicks` trains it and runs this.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  adapter: ../outputs/train-histories-adapter
  dtype: float32
  processor:
    do_image_splitting: false
    size: {longest_edge: 512}
task: click
agent: stand-in
dataset: ../data/pages/gentelella.csv
cohorts:
  behavior: 94
  geometry: 200
analysis:
  draws: 3
