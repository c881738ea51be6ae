"""What a config error names, and what it may not show."""

from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_psi import limits
from stream_psi.config import Config, ConfigError, MonitorConfig, load_config
from stream_psi.config_model import ConfigModel
from stream_psi.errors import InputError
from tests.config.helpers import MONITORS

NESTED_ALIASES = "a0: &a0 x\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]\n" for level in range(11)
)

PROPERTY_SETTINGS = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=HealthCheck,
)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("kafka: {strat: latest}", "kafka.strat: unknown key; did you mean 'start'"),
        ("kafka: {options: {group.id: mine}}", "stream-psi sets group.id itself"),
        (
            "kafka: {options: {topic.auto.offset.reset: latest}}",
            "stream-psi sets topic.auto.offset.reset itself",
        ),
        ("store: {url: 'sqlite:///:memory:'}", "store.url: must be sqlite:///FILE"),
        (MONITORS, "line 2: monitors appears twice"),
        ("#" * limits.MAX_CONFIG_BYTES, f"is over {limits.MAX_CONFIG_BYTES} bytes"),
        ("x: " + "[" * 2000, "cannot be read as YAML"),
        ("x: !!bool maybe", "cannot be read as YAML"),
        ('store: {url: "sqlite:///a\\0"}', "line 2: an escape sequence is not a valid character"),
        ("kafka: &k {options: *k}", "line 2: aliases expand too far"),
        (NESTED_ALIASES + "kafka: {start: *a11}", "aliases expand too far"),
    ],
    ids=lambda value: value[:30],
)
def test_error_names_its_location(load, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load(MONITORS + text)


@pytest.mark.parametrize(
    "text",
    [
        "kafka: {options: {sasl.password:hunter2}}",
        "kafka: {options: {sasl.password=hunter2: x}}",
        "kafka: {options: {sasl.password: [hunter2]}}",
        "kafka: {options: sasl.password=hunter2}",
        "kafka: {options: {sasl.password: *hunter2}}",
        "kafka: {options: {sasl.password: !hunter2 x}}",
        'kafka: {options: {sasl.password: "hunter2}}',
        "kafka: {bootstrap_servers: 'me:hunter2@broker:9092'}",
        "store: {url:postgresql://me:hunter2@host/db}",
        "store: {url: 'mysql://me:hunter2@host/db'}",
        "store: {uri: 'postgresql://me:hunter2@host/db'}",
    ],
)
def test_errors_hide_passwords(load, text):
    with pytest.raises(InputError) as raised:
        load(MONITORS + text)
    assert "hunter2" not in str(raised.value)


_MODELS = [*ConfigModel.__subclasses__(), Config, MonitorConfig]

_KEYS = st.sampled_from(sorted({*model.model_fields for model in _MODELS}))

_KEYWORDS = st.sampled_from(
    ["1d", "0s", "15m", "3mo", "UTC", "../x", "avro", "latest", "sqlite:///\0", "(", "previous"]
)

_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.dates()
    | st.binary()
    | st.text()
    | _KEYWORDS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(_KEYS | st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@PROPERTY_SETTINGS
@given(
    st.dictionaries(st.sampled_from(sorted(Config.model_fields)), _VALUES, max_size=1),
    st.dictionaries(st.sampled_from(sorted(MonitorConfig.model_fields)), _VALUES, max_size=2),
)
def test_any_values_load_or_raise(load, sections, monitor):
    content = {
        "monitors": {"model": {"topic": "inferences", "baseline": "baseline.json", **monitor}},
        **sections,
    }
    with suppress(InputError):
        assert load(yaml.safe_dump(content)).monitors


_FRAGMENTS = [
    *"{}[]:,?&*!|>'\"#%\n\t\0",
    ": ",
    "- ",
    "<<",
    "&a ",
    "*a",
    "options",
    "kafka",
    "!!set ",
    "!!int ",
    "!!bool ",
]


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(st.integers(0, 100), st.sampled_from(_FRAGMENTS)), max_size=4))
def test_corrupt_text_loads_or_raises(load, insertions):
    text = MONITORS + "kafka: {options: {client.id: 1}}"
    for index, fragment in insertions:
        text = text[:index] + fragment + text[index:]
    with suppress(InputError):
        assert load(text).monitors


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("monitors:\n\tm: {topic: t, baseline: b}", "line 2: found a tab"),
        ("monitors: [a", "line 1: expected ',' or ']'; check"),
        (
            "monitors: {m: {topic: t, baseline: b, windows: {}}}",
            "monitors.m.windows: must not be empty",
        ),
        (
            "monitors: {m: {topic: t, baseline: b, policy: {false_alarm_rate: 0}}}",
            "must be at least 1e-100",
        ),
        (
            "monitors: {m: {topic: my topic, baseline: b}}",
            "monitors.m.topic: must be a short name of",
        ),
    ],
)
def test_error_names_its_cause(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_config(tmp_path / "config.yaml")


def test_errors_omit_consequences(tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        "http: {port: -1}\nmonitors: {m: {topik: t, baseline: b.json}}"
    )
    with pytest.raises(ConfigError) as raised:
        load_config(path)
    assert [message.split(": ")[1] for message in raised.value.messages] == [
        "http.port",
        "monitors.m.topik",
    ]
    assert str(raised.value) == raised.value.messages[0]


@pytest.mark.parametrize(
    ("monitor", "location", "hint"),
    [
        ("page: 0.3", "page", "choose from 'labels', 'time', 'windows', 'policy'"),
        ("time: {fields: at}", "time.fields", "did you mean 'field'?"),
        ("windows: {w: {every: 1d, rows_at: 3}}", "windows.w.rows_at", "did you mean 'rows'?"),
        ("policy: {features: {x: {min_rows: 1}}}", "policy.features.x.min_rows", "choose from"),
        ("registry: {port: 1}", "registry.port", "choose from 'url', 'subject', 'options'"),
    ],
)
def test_hint_offers_only_valid_keys(load, monitor, location, hint):
    with pytest.raises(ConfigError) as raised:
        load(f"monitors: {{m: {{topic: t, baseline: b, {monitor}}}}}")
    assert f"monitors.m.{location}: unknown key; {hint}" in str(raised.value)


def test_hint_offers_monitors_key(load):
    with pytest.raises(ConfigError, match="monitor: unknown key; did you mean 'monitors'"):
        load(MONITORS.replace("monitors", "monitor"))


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ("source: kafka", "topic is required"),
        ("source: http, topic: t", "source http takes no topic"),
        ("topic: t, labels: {severity: low}", "sets the label severity"),
        ("topic: t, labels: {my-team: risk}", "a label name must be"),
        ("topic: t, labels: {team: ''}", "labels.team: must not be empty"),
    ],
)
def test_invalid_source_or_label_fails(load, keys, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load(f"monitors: {{m: {{baseline: b, {keys}}}}}")
