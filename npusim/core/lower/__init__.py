"""From operations to the records and tables that the kernels run."""
