"""`make bench`. docs/speed.md explains the figures."""

import lockin_measure.model  # noqa: F401  (before torch, so that its threads wait as they do in a study)
