"""The cycle model: how long a stream takes, and why."""
