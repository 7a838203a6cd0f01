# SmolVLM-256M on real web pages, under notes that do not hold the answer's words.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  dtype: float32
  processor:
    # One 512 px tile, 64 image tokens. Without `size` the processor first blows the image up to 2048 px.
    do_image_splitting: false
    size: {longest_edge: 512}
task:
  base: vertical
  phrase: {top: high up, bottom: low down}
rule: calibrated
dataset: ../data/pages/items.csv
cohorts:
  behavior: 96
  geometry: 192
analysis:
  rivals: [covariance_draws]
  inside: 0  # leaves out the lens and the states of every layer
notebooks: [12_other_words]
