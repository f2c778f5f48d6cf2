"""Containers: each gives a Program."""
