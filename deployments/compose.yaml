# Prefect and MLflow on PostgreSQL, with one CPU worker. This file has not been run.
#   POSTGRES_PASSWORD=... PREFECT_LOGIN=user:password docker compose -f deployments/compose.yaml up --build
# The servers are published on loopback only. POSTGRES_PASSWORD goes into URLs, so keep it to letters and digits.
name: rlcore

x-rlcore: &rlcore
  image: rlcore
  build: {context: .., dockerfile: deployments/Dockerfile}
  restart: unless-stopped

x-client: &client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN:?}
  MLFLOW_TRACKING_URI: http://mlflow:5000

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: rlcore, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?}", POSTGRES_DB: prefect}
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {test: pg_isready -h 127.0.0.1 -U rlcore -d mlflow, interval: 3s, retries: 40}

  prefect:
    <<: *rlcore
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://rlcore:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /data/ui
      PREFECT_HOME: /data/prefect
    volumes: [prefect:/data]
    ports: ["127.0.0.1:4200:4200"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  mlflow:
    <<: *rlcore
    command: >-
      mlflow server --host 0.0.0.0 --workers 2 --artifacts-destination /data/artifacts
      --allowed-hosts mlflow:5000,127.0.0.1:5000,localhost:5000
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql://rlcore:${POSTGRES_PASSWORD}@postgres/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [artifacts:/data]
    ports: ["127.0.0.1:5000:5000"]
    depends_on: {postgres: {condition: service_healthy}}

  deploy:
    <<: *rlcore
    restart: "no"
    command: >-
      sh -c "prefect work-pool create rlcore-cpu --type process --overwrite
      && prefect work-pool create rlcore-gpu --type process --overwrite
      && prefect --no-prompt deploy --all"
    environment: *client
    depends_on: {prefect: {condition: service_healthy}}

  worker:
    <<: *rlcore
    environment: *client
    volumes: [worker:/data]
    stop_grace_period: 60s
    depends_on: {deploy: {condition: service_completed_successfully}, mlflow: {condition: service_started}}

configs:
  databases: {content: "create database mlflow;"}

volumes: {postgres: {}, prefect: {}, artifacts: {}, worker: {}}
