"""Results as text, JSON, plots, HTML and traces."""
