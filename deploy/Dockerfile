# From the repository's root: docker build --file deploy/Dockerfile --tag prefold .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
# Every wheel is checked against the lock. Only those that prefold imports are then installed.
COPY requirements-image.lock .
RUN python -m pip download --quiet --require-hashes --requirement requirements-image.lock --dest wheels
COPY . .
RUN python -m venv --without-pip /opt/prefold \
    && python -m pip --python /opt/prefold install --quiet --no-index --find-links wheels ".[aws,google,otel]"

FROM ${BASE}
COPY --from=build /opt/prefold /opt/prefold
RUN install --directory --owner 10001 --group 10001 --mode 700 /data
ENV PATH=/opt/prefold/bin:$PATH \
    PREFOLD_HOST=0.0.0.0 \
    PREFOLD_DATA_DIR=/data
USER 10001:10001
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=3s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["prefold"]
CMD ["serve"]
