"""What a stream does to memory: bounds, overlap, hazards and lifetimes."""
