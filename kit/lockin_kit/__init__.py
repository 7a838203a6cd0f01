"""What an agent builder needs of the project, with no torch, pandas or Jupyter."""
