"""Running, stopping and resuming a job."""
