# From the root of the repository: docker build -f deploy/Dockerfile -t muster:0.2.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Cargo goes by the times of files, and COPY keeps those. Without the touch, sources that are older than the cached
# binary would not be built, and the image would get the binary of some other checkout.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target,sharing=locked \
    find . -path ./target -prune -o -type f -exec touch {} + \
    && cargo build --release --locked --package muster --no-default-features \
    && sh deploy/rootfs.sh target/release/muster /rootfs

FROM scratch
LABEL org.opencontainers.image.title="Muster" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["muster"]
