"""Weight bitstreams, weight order and scale records."""
