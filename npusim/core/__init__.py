"""The compute core: what a stream outputs."""
