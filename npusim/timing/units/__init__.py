"""The NPU's units, each a SimPy process that reads in the order that things happen."""
