# SmolVLM2-500M as published, as an agent that answers with a mark's number. docs/results.md describes the study.
model:
  name: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
  revision: 4cde9d208e19519c36917aa170fffc7e381aa0ad
  dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is quicker
  processor_class: Idefics3Processor  # its own class needs torchvision, for videos
  processor:
    # One 512 px tile, 64 image tokens. Without `size` the processor first blows the image up to 2048 px.
    do_image_splitting: false
    size: {longest_edge: 512}
task: mark
marks:
  size: 28
  most: 9
dataset: ../data/marks/items.csv
cohorts:
  behavior: 80
  geometry: 300
analysis:
  draws: 5
  subsample: 14
