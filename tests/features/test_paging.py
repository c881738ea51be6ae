"""Each fault pages on a derived feature, and its drift-free twin stays stable."""

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from tests.features.embeddings import get_python_sentences
from tests.servers.flights import select_days

FLIGHT_FEATURES = ["dep_delay", "arr_delay", "air_time", "distance", "hour", "carrier", "dest"]


def get_paging_features(baseline, table):
    features = baseline.compare(table)["features"]
    return {name for name, feature in features.items() if feature["status"] == "page"}


def assert_stable(baseline, table):
    features = baseline.compare(table)["features"]
    assert {feature["status"] for feature in features.values()} == {"stable"}, features


@pytest.fixture(scope="module")
def vector_baseline(embeddings):
    return Baseline.fit({"embedding": embeddings["python"][:1400]}, vector=["embedding"])


@pytest.fixture
def live_vectors(embeddings):
    return embeddings["python"][1400:].copy()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_same_topic_is_stable(vector_baseline, live_vectors, dtype):
    assert_stable(vector_baseline, {"embedding": live_vectors.astype(dtype)})


def test_new_topic_pages(vector_baseline, live_vectors, embeddings):
    live_vectors[:150] = embeddings["statistics"][:150]
    paging = get_paging_features(vector_baseline, {"embedding": live_vectors})
    assert paging == {"embedding:residual"}


def test_replaced_encoder_pages(vector_baseline, live_vectors):
    """A rotation is the hardest replacement: all norms and similarities stay the same."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(384, 384))).Q
    paging = get_paging_features(vector_baseline, {"embedding": live_vectors @ rotation})
    assert "embedding:residual" in paging
    assert "embedding:norm" not in paging


def test_zero_vectors_page(vector_baseline, live_vectors):
    live_vectors[::10] = 0
    assert "embedding:norm" in get_paging_features(vector_baseline, {"embedding": live_vectors})


def test_wrong_length_pages(vector_baseline, live_vectors, caplog):
    paging = get_paging_features(vector_baseline, {"embedding": live_vectors[:, :256]})
    assert paging == set(vector_baseline.features)
    assert "invalid" in caplog.text


def test_class_probabilities():
    random = np.random.default_rng(0)
    baseline = Baseline.fit({"p": random.dirichlet([0.6, 0.3, 0.1], 2000)}, vector=["p"])
    live = random.dirichlet([0.6, 0.3, 0.1], 500)
    flattened = np.sqrt(live) / np.sqrt(live).sum(axis=1, keepdims=True)
    assert_stable(baseline, {"p": live})
    assert get_paging_features(baseline, {"p": live[:, ::-1]}) == {"p:class"}
    assert get_paging_features(baseline, {"p": flattened}) == {"p:entropy"}


@pytest.fixture(scope="module")
def sentences():
    return get_python_sentences()


@pytest.fixture(scope="module")
def text_baseline(sentences):
    return Baseline.fit({"review": sentences[:1400]}, text=["review"])


def test_new_sentences_are_stable(text_baseline, sentences):
    assert_stable(text_baseline, {"review": sentences[1400:2000]})


@pytest.mark.parametrize(
    ("corrupt", "step", "expected"),
    [
        (lambda text: text[:100], 1, "review:length"),
        (lambda text: "", 5, "review:length"),
        (
            lambda text: text.translate({code: code + 975 for code in range(97, 123)}),
            5,
            "review:script",
        ),
    ],
    ids=["truncated", "empty", "Cyrillic"],
)
def test_corrupt_text_pages(text_baseline, sentences, corrupt, step, expected):
    texts = sentences[1400:2000]
    texts[::step] = map(corrupt, texts[::step])
    assert expected in get_paging_features(text_baseline, {"review": texts})


def test_baseline_holds_no_text(tmp_path):
    Baseline.fit({"review": ["confidential remark"] * 300}, text=["review"]).save(tmp_path / "b")
    assert "confidential" not in (tmp_path / "b").read_text()


@pytest.fixture(scope="module")
def flight_split(flights):
    """A baseline, and other flights of the same weeks."""
    rows = select_days(flights, "2013-01-01", "2013-01-28").sample(frac=1, random_state=0)
    return Baseline.fit(rows[1000:], FLIGHT_FEATURES, multivariate=True), rows[:1000]


def test_aligned_join_is_stable(flight_split):
    assert_stable(*flight_split)


@pytest.mark.parametrize(
    ("name", "is_strong"), [("air_time", True), ("dest", True), ("arr_delay", False)]
)
def test_misaligned_join_pages(flight_split, name, is_strong):
    """A weaker correlation is diluted in the distance, and pages on its own residual."""
    baseline, rows = flight_split
    paging = get_paging_features(baseline, rows.assign(**{name: np.roll(rows[name], 1)}))
    assert all(feature.startswith("multivariate:") for feature in paging)
    assert any(name in feature for feature in paging)
    assert ("multivariate:mahalanobis" in paging) == is_strong


def test_one_pair_among_many_features_pages():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(9000, 60))).add_prefix("x")
    frame["x1"] = 0.85 * frame["x0"] + 0.53 * frame["x1"]
    baseline = Baseline.fit(frame[1000:], multivariate=True)
    live = frame[:1000]
    assert_stable(baseline, live)
    paging = get_paging_features(baseline, live.assign(x1=np.roll(live["x1"], 1)))
    assert paging in ({"multivariate:x0~x1"}, {"multivariate:x1~x0"})


def test_fit_suggests_transforms(sentences, embeddings):
    table = {"age": np.arange(300) % 50, "review": sentences[:300]}
    skipped = Baseline.fit(table | {"embedding": embeddings["python"][:300].tolist()}).skipped
    assert "--vector embedding" in skipped["embedding"]
    assert "--text review" in skipped["review"]


@pytest.mark.parametrize("key", ["embedding", "embedding:*"])
def test_policy_key_covers_all_parts(vector_baseline, live_vectors, key):
    table = {"embedding": np.zeros_like(live_vectors)}
    for threshold, expected in ((0.25, "page"), (1000, "warn")):
        report = vector_baseline.compare(table, {"features": {key: {"page": threshold}}})
        assert {feature["status"] for feature in report["features"].values()} == {expected}
