# SmolVLM-500M on real web pages. docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM-500M-Instruct
  revision: 753c1752602b5e739af7a7fa6947a635051897a3
  dtype: float32
  processor:
    # One 512 px tile, 64 image tokens. Without `size` the processor first blows the image up to 2048 px.
    do_image_splitting: false
    size: {longest_edge: 512}
task: vertical
rule: calibrated
dataset: ../data/pages/items.csv
cohorts:
  behavior: 160
  geometry: 320
analysis:
  subsample: 0  # leaves out 06_controls
notebooks: [11_copying]  # after the paper's five
