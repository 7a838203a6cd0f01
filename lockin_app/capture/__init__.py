"""From a web application to a dataset, through Chromium."""
