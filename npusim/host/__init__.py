"""What is not the NPU: Vela, CPU operators and reference interpreters."""
