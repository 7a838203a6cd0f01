# A first look in a few minutes on a laptop: enough scenes to pass the grounding gate and to see lock-in undone.
# docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM-500M-Instruct
  revision: 753c1752602b5e739af7a7fa6947a635051897a3
  processor:
    do_image_splitting: false
    size: {longest_edge: 512}
task: vertical
rule: calibrated
cohorts:
  behavior: 40
  geometry: 64
analysis:
  subsample: 0  # leaves out the controls and the guard
