# Goes on from train-clicks.yaml, with histories that are always true, as those of demonstrations are.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  adapter: ../outputs/train-clicks-adapter
  dtype: float32
  processor:
    do_image_splitting: false
    size: {longest_edge: 512}
task: click
agent: stand-in
dataset: ../data/training/items.csv
history:
  true_share: 1.0
train:
  steps: 250
  questions: 8
  learning_rate: 0.0005
