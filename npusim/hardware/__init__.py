"""NPUs and the memory systems around them."""
