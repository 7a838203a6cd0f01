"""A guard against stale notes."""
