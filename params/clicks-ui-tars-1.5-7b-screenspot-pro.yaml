# UI-TARS-1.5-7B clicks on ScreenSpot-Pro. Not run with its real weights: start with `lockin check`.
# That set has no earlier screens, so the old place is half a screen above or below the target.
model:
  name: ByteDance-Seed/UI-TARS-1.5-7B
  device_map: auto
  token_budget: 16384
  processor:
    size: {shortest_edge: 78400, longest_edge: 8500000}  # pixel areas; this holds a 4K screen
task: click
agent: ui-tars-1.5
dataset:
  path: ../data/ScreenSpot-Pro/annotations  # your own download
  images: ../data/ScreenSpot-Pro/images
analysis:
  draws: 3
