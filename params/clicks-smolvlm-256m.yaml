# Our stand-in for an agent, on a theme that no training saw. `make episodes` downloads its pages and plays them.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  adapter: ../adapters/smolvlm-256m-clicks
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
route: {}
# For `make origin`: each adapter goes on from the one above, with the plain cross-entropy of the exact click.
origin:
  dataset: ../data/training/items.csv
  dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is quicker
train:
  steps: 120
  questions: 8
  spread: false
episodes:
  pages: [../data/sites/gentelella-4.2.0/dist]
  count: 90
  viewport: [1100, 900]
  window: 512
  offline: true
  hide_pictures: true
