# Holo2-8B on ScreenSpot-Pro, for `make paper`. Not run with its real weights: start with `lockin check`.
model:
  name: Hcompany/Holo2-8B
  device_map: auto
  token_budget: 10240  # a 4K screen with its prompts; see docs/gpus.md#memory
  chat_template: {thinking: false}
  processor:
    size: {shortest_edge: 65536, longest_edge: 8500000}  # pixel areas; this holds a 4K screen
task: quadrant
dataset:
  path: ../data/ScreenSpot-Pro/annotations  # your own download
  images: ../data/ScreenSpot-Pro/images
prompts:
  control: the control for "{target}"  # its targets are instructions
analysis:
  rank: 32
