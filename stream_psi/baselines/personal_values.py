"""Recognising values that evidently identify a person, so that they are not stored or exported."""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice

# A description, a predicate, and the share of a column's distinct values that must match.
type _Detector = tuple[str, Callable[[str], bool], float]

_MAX_CHECKED_VALUES = 1_000
_MAX_CHECKED_LENGTH = 320
_MAX_RARE_ROW_SHARE = 0.05
_MIN_DISTINCT_NAMES = 5  # A column named `email` or `phone` with fewer values is a flag.

_EMAIL = re.compile(r"[\w.+-]@[\w-]+(\.[\w-]+)*\.[^\W\d_]{2,}\b")
_PHONE = re.compile(
    r"\+[1-9](?:[ .()-]{0,2}\d){7,14}|(1[ .-])?(\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
)
_SOCIAL_SECURITY_NUMBER = re.compile(r"\d{3}-\d\d-\d{4}")
_CARD_NUMBER = re.compile(r"3[47]\d{13}|[2456]\d{15}")
_IBAN = re.compile(r"[A-Z]{2}\d\d[A-Z0-9]{11,30}")
_PERSONAL_COLUMN = re.compile(
    r"(^|_)((first|last|full|given|family|middle|sur|user|customer|patient|client|person)_?name"
    r"|e_?mail(_?address)?|(tele)?phone(_?(number|no))?|mobile_?(number|no)|msisdn"
    r"|(street|home|postal|billing|shipping|ip)_?address|ssn|passport_?(number|no)"
    r"|(card|account)_?(number|no)|iban)$"
)


def detect_personal_values(name: str, values: Iterable[str]) -> str | None:
    """Return what kind of personal data a column holds, or None if it evidently holds none.

    Args:
        name: The column's name. Names of people and addresses are recognised by it alone.
        values: The column's distinct levels. Only the first thousand are checked.

    >>> detect_personal_values("contact", ["kim@example.com", "unknown"])
    'e-mail addresses'
    >>> detect_personal_values("app_version", ["7.2.0.1", "7.2.0.2"]) is None
    True
    """
    checked = [value[:_MAX_CHECKED_LENGTH] for value in islice(values, _MAX_CHECKED_VALUES)]
    words = _convert_to_snake_case(name)
    for description, is_match, min_share in _select_detectors(words):
        if sum(map(is_match, checked)) > min_share * len(checked):
            return description
    if len(checked) >= _MIN_DISTINCT_NAMES and _PERSONAL_COLUMN.search(words):
        return "names or contact details"
    return None


def is_personal_value(value: str) -> bool:
    """Return whether `value` has the form of an e-mail address, a phone number or the like."""
    return any(is_match(value[:_MAX_CHECKED_LENGTH]) for _, is_match, _ in _DETECTORS)


def remove_personal_levels(
    name: str, counts: Mapping[str, float], *, only_if_rare: bool
) -> Mapping[str, float]:
    """Return `counts` without the levels that are personal values.

    Args:
        name: The column's name.
        counts: The row count of each level.
        only_if_rare: If true, they are kept when they hold over 5% of the rows, as they do in a
            column of personal values.
    """
    personal_levels = _find_personal_levels(name, counts)
    personal_row_count = sum(counts[level] for level in personal_levels)
    if only_if_rare and personal_row_count > _MAX_RARE_ROW_SHARE * sum(counts.values()):
        return counts
    return {level: count for level, count in counts.items() if level not in personal_levels}


def _find_personal_levels(name: str, levels: Collection[str]) -> set[str]:
    personal_levels: set[str] = set()
    for _, is_match, min_share in _select_detectors(_convert_to_snake_case(name)):
        matches = [level for level in levels if is_match(level[:_MAX_CHECKED_LENGTH])]
        if matches and is_match is _is_card_number:
            # A tenth of any 16-digit codes pass the checksum by chance.
            code_count = sum(bool(_CARD_NUMBER.fullmatch(level)) for level in levels)
            if len(matches) <= min_share * code_count:
                continue
        personal_levels.update(matches)
    return personal_levels


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()


def _select_detectors(snake_case_name: str) -> list[_Detector]:
    """A version such as 7.2.0.1 has the form of an IP address."""
    is_version = re.search("version|build|firmware|release", snake_case_name)
    return [entry for entry in _DETECTORS if not (is_version and entry[1] is _is_ip_address)]


def _is_ip_address(value: str) -> bool:
    if value.count(".") != 3 and value.count(":") < 2:  # Avoids the cost of an exception.
        return False
    try:
        ipaddress.ip_address(value)
    except ValueError:
        return False
    return True


def _is_card_number(value: str) -> bool:
    """Check the prefix, the length and the Luhn checksum."""
    digits = value.replace(" ", "").replace("-", "")
    if not _CARD_NUMBER.fullmatch(digits):
        return False
    doubled_sum = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (doubled_sum + sum(map(int, digits[::-2]))) % 10 == 0


def _is_iban(value: str) -> bool:
    """Check the form and the modulo 97 checksum."""
    code = value.replace(" ", "")
    if not _IBAN.fullmatch(code):
        return False
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


# The share of distinct values that must match is higher where other codes match by chance.
_DETECTORS: tuple[_Detector, ...] = (
    ("e-mail addresses", lambda value: bool(_EMAIL.search(value)), 0),
    ("phone numbers", lambda value: bool(_PHONE.fullmatch(value)), 0.2),
    ("social security numbers", lambda value: bool(_SOCIAL_SECURITY_NUMBER.fullmatch(value)), 0.2),
    ("IP addresses", _is_ip_address, 0.5),
    ("payment card numbers", _is_card_number, 0.7),
    ("bank account numbers", _is_iban, 0.2),
)
