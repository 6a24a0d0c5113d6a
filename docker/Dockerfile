# Two images: --target cpu, and --target cuda. Build them from the repository's root.

FROM python:3.11.9-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    PREFECT_HOME=/tmp/prefect \
    HOME=/tmp \
    USER=surgtwin
RUN useradd --uid 1000 surgtwin
COPY constraints.txt /opt/

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM base AS cpu
# The index of torch's CPU wheels. Without it, torch brings 3 GB of CUDA libraries that are never used.
ARG TORCH_INDEX=
RUN pip install --constraint /opt/constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch torchvision
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --constraint /opt/constraints.txt /wheel/*.whl
USER 1000
CMD ["surgtwin", "--help"]

# torch's wheels hold the CUDA libraries, so only the host's driver is needed.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install --constraint /opt/constraints.txt torch torchvision
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --constraint /opt/constraints.txt /wheel/*.whl
USER 1000
CMD ["surgtwin", "--help"]
