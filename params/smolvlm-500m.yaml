# The full-size study of SmolVLM-500M. docs/params.md lists every key.
model:
  name: HuggingFaceTB/SmolVLM-500M-Instruct
  revision: 753c1752602b5e739af7a7fa6947a635051897a3
  dtype: float32
  processor:
    # One 512 px tile, 64 image tokens. Without `size` the processor first blows the image up to 2048 px.
    do_image_splitting: false
    size: {longest_edge: 512}
task: vertical
rule: calibrated
notebooks: [06_controls, 07_guard]  # after the paper's five
