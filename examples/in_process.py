"""The model's server counts its own rows, and serves their scores at /metrics."""

from model import make_app, serve_app
from prometheus_client import make_wsgi_app

from stream_psi import Monitor

monitor = Monitor(
    "baseline.json",
    name="loans",
    windows={"per_500": {"rows": 500}},
    store="sqlite:///in-process.db",
)
predict_app = make_app(monitor.observe)
metrics_app = make_wsgi_app()


def app(environ, start_response):
    selected_app = metrics_app if environ["PATH_INFO"] == "/metrics" else predict_app
    return selected_app(environ, start_response)


if __name__ == "__main__":
    serve_app(app)
