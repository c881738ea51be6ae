"""Numbers with a currency sign."""

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.data.value_parser import InvalidValueError, ValueParser

AMOUNTS = np.random.default_rng(0).normal(1500, 1200, 400).round(2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$1613.16", 1613.16),
        ("-$1,613", -1613),
        ("$-0.613", -0.613),
        ("($1,613.16)", -1613.16),
        ("£ 1,234,567", 1234567),
        ("$1.613", 1.613),
        ("€ 1.613,16", 1613.16),
        ("0,613 €", 0.613),
        ("12.50€", 12.5),
        ("\N{MINUS SIGN}1\N{NARROW NO-BREAK SPACE}613,16\N{NO-BREAK SPACE}€", -1613.16),
    ],
)
def test_amount_is_a_number(text, expected):
    assert ValueParser().parse_number(text) == expected
    assert ValueParser().parse_level(text) == text


@pytest.mark.parametrize("text", ["1.613 €", "€1,613", "$1,2,3", "$", "($5", "$5-10", "$5k"])
def test_ambiguous_amount_is_invalid(text):
    with pytest.raises(InvalidValueError):
        ValueParser().parse_number(text)


def test_fit_and_compare_read_amounts(tmp_path):
    plain = {"price": AMOUNTS}
    path = tmp_path / "prices.csv"
    pd.DataFrame(plain).map("${:,.2f}".format).assign(id=range(400)).to_csv(path, index=False)
    baseline = Baseline.fit(plain)
    assert Baseline.fit(path) == baseline
    assert baseline.compare(path) == baseline.compare(plain)
