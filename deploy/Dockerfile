# ripstop, with your workflows from deploy/app. From the repository's root:
#   docker build -f deploy/Dockerfile -t ripstop-app .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=encryption,notify,otel
RUN python -m venv /opt/ripstop
WORKDIR /src
COPY pyproject.toml README.md LICENSE deploy/app/requirements.txt ./
COPY engine engine
COPY migrations migrations
COPY workers workers
COPY workflows workflows
RUN /opt/ripstop/bin/pip install --no-cache-dir ".[${EXTRAS}]" -r requirements.txt

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --shell /usr/sbin/nologin ripstop
COPY --from=build /opt/ripstop /opt/ripstop
ENV PATH=/opt/ripstop/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
WORKDIR /app
# Your workflows. Root owns them, so no step can change the code.
COPY deploy/app ./
USER 10001
CMD ["ripstop", "worker", "main.py"]
