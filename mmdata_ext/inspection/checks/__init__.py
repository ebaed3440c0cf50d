"""Read all of a config's data before a job does."""
