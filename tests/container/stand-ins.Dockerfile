# Each stage imitates what the project relies on in a public image: programs, user, folders, command.
ARG BASE

FROM ${BASE} AS redis
RUN apt-get install -qq redis-server >/dev/null && install -d -o redis -g redis /data
USER redis
WORKDIR /data
CMD ["redis-server"]

FROM ${BASE} AS prometheus
RUN apt-get install -qq prometheus >/dev/null && install -d -o nobody -g nogroup /prometheus
USER nobody
ENTRYPOINT ["prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]

FROM ${BASE} AS rust
RUN apt-get install -qq ca-certificates gcc libc6-dev >/dev/null
ENV PATH=/opt/rust/bin:$PATH
