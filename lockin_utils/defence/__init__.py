"""A defence for any agent: its screenshots say whether a place in its history is still true."""
