"""Alert levels, and how closed windows change them."""
