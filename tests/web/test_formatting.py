import numpy as np

from stream_psi.drift.formatting import format_percent, format_psi


def test_printed_psi_stays_on_its_side():
    generator = np.random.default_rng(0)
    for threshold in (0.1, 0.25, 0.1234, 2):
        offsets = generator.normal(size=500) * 10.0 ** generator.integers(-17, -1, 500)
        for psi in (threshold + offsets).tolist():
            printed = float(format_psi(psi, (0.1, threshold)))
            assert np.sign(printed - threshold) == np.sign(psi - threshold)
            assert abs(printed - psi) <= 0.0005


def test_only_exact_shares_print_extremes():
    for share in np.logspace(-9, -1, 200).tolist():
        for digits in (0, 1):
            assert format_percent(share, digits) not in ("0%", "0.0%")
            assert format_percent(1 - share, digits) not in ("100%", "100.0%")
