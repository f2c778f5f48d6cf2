"""Write command streams from Python."""
