"""Drift monitoring with the Population Stability Index.

The imports are lazy, so that `psi` loads only numpy.
"""

lazy from stream_psi.api.baseline import Baseline
lazy from stream_psi.api.monitor import Monitor
lazy from stream_psi.drift.metrics.psi import psi
lazy from stream_psi.drift.policy import Policy
lazy from stream_psi.drift.report import Report
lazy from stream_psi.errors import InputError

__all__ = ["Baseline", "InputError", "Monitor", "Policy", "Report", "psi"]
