"""Turns screens and prompts into stored measurements. Its public names are imported from `lockin_utils`."""
