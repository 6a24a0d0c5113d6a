# See docs/running.md. It needs STUDY and PASSWORD, from the environment or from docker/.env.
name: surgtwin

# No `image`: builds that run at once fail if they write one tag. Each service gets its own, on the same layers.
x-surgtwin: &surgtwin
  build:
    context: ..
    dockerfile: docker/Dockerfile
    target: cpu
    args:
      TORCH_INDEX: ${TORCH_INDEX:-}
  user: ${OWNER:-1000:1000}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

x-patience: &patience
  interval: 15s
  timeout: 15s
  retries: 5
  start_period: 120s

x-worker: &worker
  <<: *surgtwin
  volumes: &study
    - ${STUDY:?Set STUDY to the folder of the study}:/study
  networks: [dask]
  environment:
    OMP_NUM_THREADS: ${THREADS:-4}
    MKL_NUM_THREADS: ${THREADS:-4}
    # Otherwise Dask has glibc hand memory back at once, and torch faults in every tensor anew.
    MALLOC_TRIM_THRESHOLD_: "536870912"
    MALLOC_MMAP_THRESHOLD_: "33554432"
  depends_on:
    scheduler: {condition: service_healthy}
  healthcheck:
    <<: *patience
    test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8790/health')"]

services:
  database:
    image: postgres:15.10-bookworm
    restart: unless-stopped
    networks: [database]
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${PASSWORD:?Set PASSWORD to a long run of letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]

  prefect:
    <<: *surgtwin
    command: prefect server start --host 0.0.0.0 --port 4200
    networks: [database, default]
    ports:
      - 127.0.0.1:${PORT:-4200}:4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${PASSWORD}@database:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: surgtwin:${PASSWORD}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:${PORT:-4200}
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_UI_API_URL: /api
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:4200/api/health')"]

  deployments:
    <<: *surgtwin
    command: surgtwin serve /study
    volumes: *study
    networks: [default, dask]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: surgtwin:${PASSWORD}
      SURGTWIN_CLUSTER_ADDRESS: tcp://scheduler:8786
      PREFECT_RUNNER_SERVER_ENABLE: "true"
      PREFECT_RUNNER_SERVER_HOST: 127.0.0.1
      PREFECT_RUNNER_SERVER_PORT: "8080"
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/health')"]

  scheduler:
    <<: *surgtwin
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787
    networks: [dask]
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8787/health')"]

  worker:
    <<: *worker
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:8790
    deploy:
      replicas: ${WORKERS:-1}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: surgtwin:cuda
    shm_size: 8gb  # Training hands its batches over in shared memory, of which Docker grants 64 MB.
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda}
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 0 --resources GPU=1
      --no-dashboard --dashboard-address 127.0.0.1:8790
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: [gpu]}

# These two have no route to the outside.
networks:
  database: {internal: true}
  dask: {internal: true}

volumes:
  database:
