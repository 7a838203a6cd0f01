"""A project's notebooks: where they lie, what they say of themselves, and whose code may be run."""
