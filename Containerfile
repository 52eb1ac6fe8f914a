# Run packaging/build first. The host supplies the driver, through the NVIDIA Container Toolkit.
ARG BASE=docker.io/library/debian:13-slim
FROM $BASE
COPY target/packages/cuzk_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/cuzk_*.deb && rm -rf /tmp/*.deb /var/lib/apt/lists
# A new volume gets the owner and the mode of the folder that it covers. The image's settings have no secret.
RUN install -d -o cuzk -g cuzk -m 1777 /var/tmp/filecoin-proof-parameters && chmod 644 /etc/cuzk/cuzk.toml
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute
USER cuzk
VOLUME /var/lib/cuzk
EXPOSE 9820 9821
ENTRYPOINT ["cuzk-daemon", "--listen", "0.0.0.0:9820", "--http", "0.0.0.0:9821"]
