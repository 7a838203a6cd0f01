# SmolVLM-256M on real web pages. docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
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
  inside: 32  # items that are kept at every layer
  guard_scenes: 32  # the pages that the cohorts leave
route: {}  # the default sizes
notebooks: [06_controls, 07_guard, 08_route, 11_copying]  # after the paper's five
