# The full-size study of SmolVLM-256M. docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  revision: d039ab0d4b9311b617e8ffec1d06c8464364aeb3
  dtype: float32
  processor:
    # One 512 px tile, 64 image tokens. Without `size` the processor first blows the image up to 2048 px.
    do_image_splitting: false
    size: {longest_edge: 512}
task: vertical
rule: calibrated
analysis:
  guard_scenes: 200  # with the subsample, enough to show that harm is rare
notebooks: [06_controls, 07_guard]  # after the paper's five
