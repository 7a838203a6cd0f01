# SmolVLM2-500M-Video on real web pages. docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
  revision: 4cde9d208e19519c36917aa170fffc7e381aa0ad
  dtype: float32
  processor_class: Idefics3Processor  # its own class needs torchvision, for videos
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
