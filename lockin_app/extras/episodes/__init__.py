"""The closed loop: an agent works through tasks on real pages, with its own replies as its history."""
