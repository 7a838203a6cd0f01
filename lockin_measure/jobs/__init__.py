"""From trials to jobs, and from jobs to stored records, through the engine or an endpoint."""
