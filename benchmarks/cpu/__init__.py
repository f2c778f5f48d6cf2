"""The cost model of the CPU: measuring and fitting its tables. Run `python -m benchmarks.cpu`."""
