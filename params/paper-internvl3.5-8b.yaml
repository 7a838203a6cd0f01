# InternVL3.5-8B on ScreenSpot-Pro, for `make paper`. Not run with its real weights: start with `lockin check`.
model:
  name: OpenGVLab/InternVL3_5-8B-HF
  device_map: auto
  token_budget: 10240  # a 4K screen with its prompts; see docs/gpus.md#memory
  processor:
    max_patches: 12  # tiles of 448 px, 256 image tokens each
task: quadrant
dataset:
  path: ../data/ScreenSpot-Pro/annotations  # your own download
  images: ../data/ScreenSpot-Pro/images
prompts:
  control: the control for "{target}"  # its targets are instructions
analysis:
  rank: 32
