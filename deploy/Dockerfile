# From the repository's root: docker build -f deploy/Dockerfile -t stream-psi:0.1.0 .
FROM python:3.15-slim-trixie AS build
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/stream-psi
RUN python -m pip --python /opt/stream-psi/bin/python install --no-cache-dir -c constraints.txt ".[all]"

FROM python:3.15-slim-trixie
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin stream-psi \
    && install -d -o 10001 -g 10001 /etc/stream-psi /var/lib/stream-psi
COPY --from=build /opt/stream-psi /opt/stream-psi
ENV PATH=/opt/stream-psi/bin:$PATH
# Only the ports that are published leave the container.
ENV STREAM_PSI_HTTP__HOST=0.0.0.0
USER 10001:10001
WORKDIR /var/lib/stream-psi
EXPOSE 9774
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9774/-/healthy', timeout=5)"]
ENTRYPOINT ["stream-psi"]
CMD ["run", "--config", "/etc/stream-psi/config.yaml"]
