# Run packaging/build first. The host supplies the driver, through the NVIDIA Container Toolkit.
FROM docker.io/library/debian:12-slim
COPY target/packages/cuzk_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/cuzk_*.deb && rm -rf /tmp/*.deb /var/lib/apt/lists
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute
USER cuzk
VOLUME /var/lib/cuzk
EXPOSE 9820 9821
ENTRYPOINT ["cuzk-daemon", "--listen", "0.0.0.0:9820", "--http", "0.0.0.0:9821"]
