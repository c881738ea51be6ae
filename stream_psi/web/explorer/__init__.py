"""The JSON that the explorer's script draws, the same for the service and for an HTML file."""
