"""`make bench`. docs/performance.md explains the figures."""

import lockin_utils.model  # noqa: F401  (before torch, so that its threads wait as they do in a study)
