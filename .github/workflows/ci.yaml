name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ['v*']

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    # The tests install Debian's packages and need root, for namespaces and a cluster inside the container.
    container:
      image: node:${{ matrix.node }}-bookworm
      # overlayfs cannot be stacked on the container's own root, so the folders that hold images are volumes.
      options: --privileged --cgroupns=host --init --volume /tmp --volume /var/cache/nodenet-lab --volume /lib/modules:/lib/modules:ro
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Load the kernel modules that namespaces cannot load for themselves
        run: |
          apt-get update -qq
          apt-get install -qq -y kmod
          modprobe -a br_netfilter overlay vxlan ip_set iptable_filter iptable_nat ip6table_filter ip6table_nat
      - run: git config --global --add safe.directory '*'
      - run: .ci/run

  publish:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
      # Signing needs no key: the signature names this workflow.
      id-token: write
    env:
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the package's version
        run: test "$GITHUB_REF_NAME" = "v$(jq -r .version package.json)"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ env.REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: names
        uses: docker/metadata-action@v5
        with:
          images: ${{ env.REGISTRY }}/${{ github.repository }}
          tags: type=semver,pattern={{version}}
      - id: image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64,linux/ppc64le,linux/s390x
          tags: ${{ steps.names.outputs.tags }}
          labels: ${{ steps.names.outputs.labels }}
          sbom: true
          provenance: mode=max
          push: true
      - uses: sigstore/cosign-installer@v3
      - name: Sign the index, and each image and SBOM in it
        env:
          DIGEST: ${{ steps.image.outputs.digest }}
        run: cosign sign --yes --recursive "$REGISTRY/${GITHUB_REPOSITORY,,}@$DIGEST"
