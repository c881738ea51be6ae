"""Tells a new schedule, such as a weekly promotion, from a break that is repeated.

Paging hours stay out of the history, so a new schedule would page on every occurrence. A short
change in the mix of ordinary values is therefore learned once it has paged on three days at the
same time of day. Null, new and stuck values are never learned.
"""

from stream_psi.baselines.history_spans import MAX_SPAN_LENGTH, NEIGHBOR_HOURS
from stream_psi.data.timezones import DAY_MS, HOUR_MS
from stream_psi.streaming.sudden.pane_buffer import PaneBuffer
from stream_psi.streaming.sudden.settings import DetectorSettings
from stream_psi.streaming.sudden.state import Incident, Progress

_MIN_DAY_COUNT = 3
_MIN_ORDINARY_SHARE = 0.01
_STUCK_SHARE = 0.9


def mark_recurring_incidents(
    progress: Progress, settings: DetectorSettings, panes: PaneBuffer
) -> None:
    """Update `progress.short_pages`, and set `is_recurring` on the incidents that may be learned.

    Args:
        progress: The progress at the end of a day. Modified in place.
        settings: The monitor's settings.
        panes: The panes of that day and the day before.
    """
    day_length = DAY_MS // settings.pane_ms
    tolerance = NEIGHBOR_HOURS * HOUR_MS // settings.pane_ms
    oldest_index = progress.last_index - settings.history_days * day_length
    progress.short_pages = [page for page in progress.short_pages if page[2] > oldest_index]
    for incident in progress.incidents:
        page = (*incident.cell, incident.page_index)
        if page in progress.short_pages or not _is_short_mix_change(incident, settings, panes):
            continue
        progress.short_pages.append(page)
        distances = [
            divmod(incident.page_index - index + tolerance, day_length)
            for segment, feature, index in progress.short_pages
            if (segment, feature) == incident.cell
        ]
        days = {day for day, remainder in distances if remainder <= 2 * tolerance}
        incident.is_recurring = len(days) >= _MIN_DAY_COUNT


def _is_short_mix_change(incident: Incident, settings: DetectorSettings, panes: PaneBuffer) -> bool:
    indicators = settings.indicators
    if (
        incident.release_index - incident.page_index > MAX_SPAN_LENGTH
        or indicators.is_quality[incident.indicator]
        or incident.evidence.usual_high < _MIN_ORDINARY_SHARE
    ):
        return False
    segment, feature = incident.cell
    # The span that paged may hold rows from before the break, and the next panes do not.
    next_counts = panes.read_panes(incident.page_index, incident.page_index + 3).counts
    counts = next_counts[:, segment, indicators.layout.feature_slices[feature]].sum(axis=0)
    return bool(max(incident.evidence.share, counts.max() / max(counts.sum(), 1)) < _STUCK_SHARE)
