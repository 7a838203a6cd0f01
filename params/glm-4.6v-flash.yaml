# GLM-4.6V-Flash (9B). Not run with its real weights: start with `lockin check`, and see docs/models.md.
model:
  name: zai-org/GLM-4.6V-Flash  # unlike GLM-4.1V-9B-Thinking, it can answer without thinking
  device_map: auto
  token_budget: 32768  # a dozen full-HD screenshots in a batch
  chat_template:
    enable_thinking: false
  processor:
    size: {shortest_edge: 65536, longest_edge: 4219488}  # areas: full HD in 28 px patches, counted as two frames
task: quadrant
scenes:
  level: hard
