# runplan with cuBLASLt. The driver's libraries come from the node, through NVIDIA's container runtime.
#
#   podman build --tag registry.example/runplan:1 --file Containerfile .

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs README.md ./
COPY kernels kernels
COPY scenarios scenarios
COPY src src
RUN cargo build --release --locked

FROM docker.io/library/python:3.12-slim-bookworm AS cublas
RUN pip install --no-deps --target /wheel "nvidia-cublas-cu12==12.9.*"

FROM docker.io/library/debian:bookworm-slim
COPY --from=cublas /wheel/nvidia/cublas/lib/libcublasLt.so.12 /usr/local/lib/
COPY --from=build /source/target/release/runplan /usr/local/bin/
RUN ldconfig
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility HOME=/tmp
USER 65534
WORKDIR /tmp
ENTRYPOINT ["runplan"]
