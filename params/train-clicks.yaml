# Teaches SmolVLM-256M to click, with no histories. `python data/training_pages.py data/training` makes its dataset.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  dtype: float32
  processor:
    do_image_splitting: false
    size: {longest_edge: 512}
task: click
agent: stand-in
dataset: ../data/training/items.csv
train:
  steps: 2000
  questions: 16
  grid: [8, 8]
