"""KServe and Open Inference Protocol messages."""
