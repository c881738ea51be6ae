"""The source behind `Monitor.observe`: rows that the model's own process pushes."""
