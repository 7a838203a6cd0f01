# LLaVA-OneVision-1.5-8B. Not run with its real weights: start with `lockin check`, and see docs/models.md.
model:
  name: Deep-VLM/LLaVA-OneVision-1.5-8B-Instruct-hf  # the conversion to transformers' own classes
  device_map: auto
  token_budget: 32768  # a dozen full-HD screenshots in a batch
  processor:
    size: {shortest_edge: 65536, longest_edge: 2109744}  # pixel areas: full HD, rounded to 28 px patches
task: quadrant
scenes:
  level: hard
