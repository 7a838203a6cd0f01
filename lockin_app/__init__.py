"""The command line, the report, capture, and the side studies. They stand on `lockin_utils`."""
