# InternVL3.5-8B. Not run with its real weights: start with `lockin check`, and see docs/models.md.
model:
  name: OpenGVLab/InternVL3_5-8B-HF
  device_map: auto
  token_budget: 32768  # a dozen full-HD screenshots in a batch
  processor:
    max_patches: 8  # tiles of 448 px, 256 image tokens each
task: quadrant
scenes:
  level: hard
