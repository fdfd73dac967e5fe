# From the repository's root: docker build -f deploy/Dockerfile -t fairway:0.1.0 .
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
RUN python -m venv /opt/fairway
COPY deploy/runtime.lock deploy/
RUN /opt/fairway/bin/pip install --require-hashes -r deploy/runtime.lock
COPY . .
RUN /opt/fairway/bin/pip install --no-deps . && /opt/fairway/bin/pip check

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin fairway
COPY --from=build /opt/fairway /opt/fairway
ENV PATH=/opt/fairway/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    DJANGO_SETTINGS_MODULE=portal.settings \
    FAIRWAY_DATA_DIR=/tmp/fairway
# Celery and gunicorn import from the working folder, so it is one that they cannot write.
WORKDIR /opt/fairway
USER 10001:10001
EXPOSE 8000
CMD ["gunicorn", "portal.wsgi", "--bind=0.0.0.0:8000", "--workers=2", "--threads=4", "--no-control-socket"]
