# Qwen3-VL-8B clicks on ScreenSpot-Pro. Not run with its real weights: start with `lockin check`.
# That set has no earlier screens, so the old place is half a screen above or below the target.
model:
  name: Qwen/Qwen3-VL-8B-Instruct
  device_map: auto
  token_budget: 16384
  processor:
    size: {shortest_edge: 65536, longest_edge: 8500000}  # pixel areas; this holds a 4K screen
task: click
agent: qwen3-vl
dataset:
  path: ../data/ScreenSpot-Pro/annotations  # your own download
  images: ../data/ScreenSpot-Pro/images
analysis:
  draws: 3
