"""Verdicts from those facts: the hardware's rules, heuristics, Vela's known races, and a board's limits."""
