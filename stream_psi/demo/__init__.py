"""The demo: the real service on a mock broker, fed by a simulated model or by a table."""
