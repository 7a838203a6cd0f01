"""`make bench`. docs/performance.md explains the figures."""
