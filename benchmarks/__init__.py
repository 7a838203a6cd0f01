"""`make bench`. docs/results.md explains the figures."""

import lockin_utils.model  # noqa: F401  (before torch, so that its threads wait as they do in a study)
