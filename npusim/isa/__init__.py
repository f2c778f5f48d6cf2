"""Commands: declared once per family, then decoded, encoded and disassembled."""
