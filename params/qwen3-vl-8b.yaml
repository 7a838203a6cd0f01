# Qwen3-VL-8B. Not run with its real weights: start with `lockin check`, and see docs/models.md.
model:
  name: Qwen/Qwen3-VL-8B-Instruct
  device_map: auto
  token_budget: 32768  # a dozen full-HD screenshots in a batch
  processor:
    size: {shortest_edge: 65536, longest_edge: 2088960}  # pixel areas; this holds a full-HD window
task: quadrant
scenes:
  level: hard
