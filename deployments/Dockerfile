# A worker, and the image of both servers in compose.yaml. This file has not been built.
#   docker build -f deployments/Dockerfile -t rlcore .                              # from the repository's root
#   docker build -f deployments/Dockerfile --build-arg EXTRAS=postgres,gpu -t rlcore-gpu .
FROM python:3.12-slim
ARG EXTRAS=postgres,examples
ENV DO_NOT_TRACK=1 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    RLCORE_HOME=/data/rlcore
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY rlcore rlcore
COPY flows flows
RUN pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]" \
    && useradd --create-home rlcore && install -d -o rlcore /data
USER rlcore
WORKDIR /home/rlcore
COPY --chown=rlcore deployments/prefect.yaml ./
COPY --chown=rlcore deployments/experiments experiments
CMD ["prefect", "worker", "start", "--pool", "rlcore-cpu", "--type", "process"]
