"""The compiled half of the core. It walks launches, and trusts the addresses in them."""
