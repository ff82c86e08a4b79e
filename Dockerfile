# The server, on the CPU. See docs/guide/service.md.
ARG BASE=docker.io/library/debian:12-slim

# `make package` installs what the build needs, and the package names what the program needs.
FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /src
COPY . .
RUN make package

FROM $BASE
COPY --from=build /src/build/dist/forerun_*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/forerun_*.deb curl tini \
    && rm -r /tmp/forerun_*.deb /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/forerun forerun \
    && install -d -o forerun -g forerun -m 700 /var/lib/forerun \
    && install -D -m 644 /dev/null /etc/forerun/keys

# A published port reaches only a server on every address, and there it does not check the Host
# header. So a key must guard it: with this empty file and no other key, it refuses to start.
# These are variables so that they still hold when the command is replaced.
ENV LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_PORT=8080 LLAMA_ARG_API_KEY_FILE=/etc/forerun/keys
ENV HOME=/var/lib/forerun
USER 10001:10001
WORKDIR /var/lib/forerun
VOLUME /var/lib/forerun
EXPOSE 8080
HEALTHCHECK --start-period=10m \
    CMD curl --fail --silent --noproxy '*' "http://127.0.0.1:$LLAMA_ARG_PORT/health" || exit 1

# The first process of a container ignores the signals that it has no handler for.
ENTRYPOINT ["tini", "--", "forerun"]
CMD ["serve"]
