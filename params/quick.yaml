# A first look in a few minutes on a laptop: enough real pages to pass the grounding gate and to see lock-in undone.
# docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  processor:
    do_image_splitting: false
    size: {longest_edge: 512}
task: vertical
rule: calibrated
dataset: ../data/pages/items.csv
cohorts:
  behavior: 64
  geometry: 96
analysis:
  rivals: [covariance_draws]  # random directions of like variance, a fairer rival than the paper's noise
  subsample: 0  # leaves out 06_controls
