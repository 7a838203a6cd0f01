"""Which notebooks a study runs, and what must be measured for them."""
