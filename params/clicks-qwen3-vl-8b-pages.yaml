# Qwen3-VL-8B clicks on captured pages. Not run with its real weights: start with `lockin check`.
model:
  name: Qwen/Qwen3-VL-8B-Instruct
  device_map: auto
  token_budget: 16384
  processor:
    size: {shortest_edge: 65536, longest_edge: 8500000}  # pixel areas; this holds a 4K screen
task: click
agent: qwen3-vl
dataset: ../data/pages/items.csv  # for whole screens: lockin capture SOURCE --viewport 1920x1080
history:
  screenshots: 1
analysis:
  draws: 3
