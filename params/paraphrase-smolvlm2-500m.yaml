# SmolVLM2-500M-Video on real web pages, under notes that do not hold the answer's words.
model:
  name: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
  revision: 4cde9d208e19519c36917aa170fffc7e381aa0ad
  dtype: float32
  processor_class: Idefics3Processor  # its own class needs torchvision, for videos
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
