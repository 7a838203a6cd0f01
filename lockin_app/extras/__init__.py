"""Our notebooks beyond the paper's five. Each module or package here describes its own in `NOTEBOOKS`."""
