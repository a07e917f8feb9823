"""How programs run: compilation, devices and threads."""
