"""Fitting an adapter. Gradients pass through the engine's inner parts, so this package alone may import them."""
