"""A bucket as the root: a job's way there and back, and the copies that readers keep."""
