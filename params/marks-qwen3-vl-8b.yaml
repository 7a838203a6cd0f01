# Qwen3-VL-8B answers with a mark's number. Not run with its real weights: start with `lockin check`.
model:
  name: Qwen/Qwen3-VL-8B-Instruct
  device_map: auto
  token_budget: 16384
  processor:
    size: {shortest_edge: 65536, longest_edge: 2088960}  # pixel areas; this holds a full-HD window
task: mark
dataset: ../data/marks/items.csv  # every control is marked, so some numbers have two digits
cohorts:
  behavior: 160
  geometry: 360
route: {}
