"""From two vectors of counts to a PSI, a status and a report."""
