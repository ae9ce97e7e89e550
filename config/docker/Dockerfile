# From the repository's root: docker build -f config/docker/Dockerfile -t quorate .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN config/package/optimize && strip --strip-debug target/optimized/quorate

FROM debian:12-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/optimized/quorate /usr/local/bin/quorate
RUN ln -s quorate /usr/local/bin/etcd && ln -s quorate /usr/local/bin/etcdutl \
    && install -d -m 700 -o 65532 -g 65532 /var/lib/quorate
USER 65532:65532
VOLUME /var/lib/quorate
EXPOSE 2379 2380
# No ENTRYPOINT, so that a command line for etcd's image, /usr/local/bin/etcd and its flags, works as it is.
CMD ["/usr/local/bin/quorate", "--data-dir=/var/lib/quorate", "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://127.0.0.1:2379"]
