"""Questions that take several runs: verify, compare and sweep."""
