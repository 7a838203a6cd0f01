"""Where lock-in is learned."""
