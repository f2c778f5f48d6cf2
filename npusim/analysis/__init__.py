"""Facts about a stream: the bytes that it touches, their order, who reads whose, and how long they live."""
