"""A model of loan defaults on simulated data. Run it to train, and to fit the baseline."""

import json
import os
import pickle
from pathlib import Path
from wsgiref.simple_server import WSGIRequestHandler, make_server

import numpy as np
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

lazy from stream_psi import Baseline

FEATURES = ("age", "income", "debt_ratio")
PORT = int(os.environ.get("PORT", 8000))


def make_applications(row_count, seed):
    """Return simulated applications, as columns."""
    random = np.random.default_rng(seed)
    return {
        "age": random.integers(18, 80, row_count),
        "income": random.lognormal(10.8, 0.5, row_count).round(),
        "debt_ratio": random.beta(2, 5, row_count),
    }


def to_matrix(columns):
    return np.column_stack([columns[name] for name in FEATURES])


def train_model():
    """Write model.pickle and baseline.json."""
    training = make_applications(5000, seed=1)
    risk = 6 * training["debt_ratio"] - training["income"] / 30_000 - training["age"] / 100
    defaulted = risk + np.random.default_rng(2).logistic(size=len(risk)) > 0
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(to_matrix(training), defaulted)
    Path("model.pickle").write_bytes(pickle.dumps(model))

    # Held-out rows: a model is more confident on its training rows than it will be in service.
    held_out = make_applications(5000, seed=3)
    held_out["score"] = model.predict_proba(to_matrix(held_out))[:, 1]
    Baseline.fit(held_out).save("baseline.json")


def make_app(record_row):
    """Return a WSGI app that scores a JSON list of applications.

    Args:
        record_row: Called with each application and its score.
    """
    model = pickle.loads(Path("model.pickle").read_bytes())

    def app(environ, start_response):
        try:
            rows = json.loads(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
            matrix = [[row[name] for name in FEATURES] for row in rows]
            scores = model.predict_proba(matrix)[:, 1].tolist()
        except ValueError, KeyError, TypeError:
            start_response("400 Bad Request", [("Content-Type", "text/plain")])
            return [f"POST a JSON list of objects with {', '.join(FEATURES)}\n".encode()]
        for row, score in zip(rows, scores, strict=True):
            record_row(row | {"score": score})
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps(scores).encode()]

    return app


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


def serve_app(app):
    make_server("127.0.0.1", PORT, app, handler_class=_QuietHandler).serve_forever()


if __name__ == "__main__":
    train_model()
    print("Wrote model.pickle and baseline.json.")
