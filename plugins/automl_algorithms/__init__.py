"""The built-in algorithms. They join through the public hooks, like any plugin."""
