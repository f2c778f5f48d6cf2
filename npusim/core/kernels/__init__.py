"""The compiled half of the core. It walks jobs, and trusts the addresses in them."""
