"""Finding the cause of a page in a sample of the raw events.

sampler (topic or table) -> onset -> slices -> ranking -> Explanation
"""
