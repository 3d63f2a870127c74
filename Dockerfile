# `docker build .` compiles in a container. `make image` compiles with the local Go
# and passes FILES=prebuilt, which needs no base image and so no registry.
ARG FILES=compiled
ARG GO_IMAGE=golang:1.27

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS compiler
WORKDIR /src
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN VERSION="$VERSION" scripts/image.sh files "$TARGETARCH" /out

FROM scratch AS compiled
COPY --from=compiler /out/ /

FROM scratch AS prebuilt
ARG TARGETARCH
COPY ${TARGETARCH}/ /

FROM ${FILES}
ARG VERSION=dev
LABEL org.opencontainers.image.title=podcreds org.opencontainers.image.version=$VERSION
USER 65532:65532
ENTRYPOINT ["/podcreds-agent"]
