# Any Debian-based image with Node 24 and npm will do. Keep it recent: an old iptables or nft can misprint
# rules that a newer one wrote.
ARG BASE=node:24-trixie-slim

# The bundle and its dependencies are plain JavaScript, so one build serves amd64, arm64, ppc64le and s390x.
FROM --platform=$BUILDPLATFORM $BASE AS dependencies
WORKDIR /opt/nodenet
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund

FROM dependencies AS build
RUN npm ci --include=dev --ignore-scripts --no-audit --no-fund
COPY build.js tsconfig.json ./
COPY probes probes
COPY agent agent
RUN node build.js

# The one file of C is compiled on each architecture. Loading it proves that it was built.
FROM $BASE AS native
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY native /native
RUN echo '{"type":"module"}' >/native/package.json && node /native/build.js && node -e "require('/native/sockets.node')"

FROM $BASE
RUN apt-get update \
  && apt-get install -y --no-install-recommends iproute2 ipset iptables nftables tar \
  && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
  && ln -s /opt/nodenet/dist/agent/main.js /usr/local/bin/nodenet
# The bundle needs none of the packages. They are here for their licences, and for scanners and the SBOM to find.
COPY --from=dependencies /opt/nodenet /opt/nodenet
COPY LICENSE manifests/alive.js /opt/nodenet/
COPY --from=build /opt/nodenet/dist /opt/nodenet/dist
COPY --from=native /native/sockets.node /opt/nodenet/native/

# A small young generation, collections between cycles and one arena for all threads save memory. So does a fixed size
# from which glibc gives freed blocks back at once. One helper thread is enough for so small a heap.
# A read that is stuck on a dead mount holds one of the threads.
ENV NODE_OPTIONS="--max-semi-space-size=2 --expose-gc --v8-pool-size=1" MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072 UV_THREADPOOL_SIZE=16
LABEL org.opencontainers.image.title=nodenet \
  org.opencontainers.image.description="Names the cause when a Kubernetes node's networking is broken" \
  org.opencontainers.image.licenses=Apache-2.0
EXPOSE 20260
ENTRYPOINT ["nodenet"]
CMD ["serve"]
