"""A regular package, or the `tests` package that tosa-tools installs would hide it."""
