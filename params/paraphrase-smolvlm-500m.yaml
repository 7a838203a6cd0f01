# SmolVLM-500M on real web pages, under notes that do not hold the answer's words.
model:
  name: HuggingFaceTB/SmolVLM-500M-Instruct
  revision: 753c1752602b5e739af7a7fa6947a635051897a3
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
