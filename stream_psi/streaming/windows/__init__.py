"""The window kinds. Each decides when its counts are complete; `base` has what they share."""
