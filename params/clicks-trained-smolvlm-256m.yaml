# The clicking agent after training on histories that are always true, when it locks in. `make origin` trains it.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  adapter: ../outputs/clicks-smolvlm-256m/origin/trained-1-seed-0-adapter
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
  inside: 0
  edit_anyway: true
