"""A study: its run, the jobs that measure it, and its experiments."""
