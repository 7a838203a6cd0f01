# SmolVLM-500M as published, as an agent that answers with a mark's number. docs/results.md describes the study.
model:
  name: HuggingFaceTB/SmolVLM-500M-Instruct
  revision: 753c1752602b5e739af7a7fa6947a635051897a3
  processor:
    # One 512 px tile, 64 image tokens. Without `size` the processor first blows the image up to 2048 px.
    do_image_splitting: false
    size: {longest_edge: 512}
task: mark
marks:
  size: 28
  most: 9
dataset: ../data/marks/items.csv
cohorts:
  behavior: 80
  geometry: 300
analysis:
  draws: 5
  subsample: 14
route:
  choosing: 8
  testing: 24
  maps: 10
  draws: 3
notebooks: [06_controls, 08_route, 11_copying, tour_of_marks]  # after the paper's five
# For `make episodes`, which downloads the pages.
episodes:
  pages: [../data/sites/gentelella-4.2.0/dist, ../data/sites/sneat-bootstrap-html-admin-template-free-1.0.0]
  count: 75
  leave_out: ["paper's edit"]
  viewport: [1100, 900]
  window: 512
  offline: true
  hide_pictures: true
