# One image serves both the emulator and the bench. docs/reference/compose.md explains its use.
# BASE is any image of Debian 13. A site's mirrors and certificates belong in it.
ARG BASE=debian:13-slim

# What the emulator is built with is also what the bench builds its agent with.
FROM ${BASE} AS tools
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates debian-archive-keyring gcc libc6-dev python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && python3 -m venv /opt/nvmelab
ENV PATH=/opt/nvmelab/bin:$PATH PIP_NO_CACHE_DIR=1

FROM tools AS emulator
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        cargo-web rustc-web \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
WORKDIR /source
# The fetch has a layer of its own, so that a change to the Rust does not repeat it.
COPY emulator/vfio/fetch-sources.sh emulator/vfio/
# The mirror's address may hold a password, and an ARG would be kept in the image's history. Docker
# leaves only its proxy arguments out of that, so the address comes in the one that nothing here uses.
RUN NVMELAB_MIRROR="${ftp_proxy:-}" bash emulator/vfio/fetch-sources.sh
COPY fixtures/profiles/*.toml fixtures/profiles/
COPY emulator emulator
RUN cargo build --release --locked --manifest-path emulator/Cargo.toml --package nvmelab-server

FROM emulator AS wheel
COPY LICENSE MANIFEST.in README.md pyproject.toml ./
COPY fixtures/defects fixtures/defects
COPY fixtures/profiles/tests fixtures/profiles/tests
COPY fixtures/programs fixtures/programs
COPY kernel-tests kernel-tests
COPY conformance/nvmelab conformance/nvmelab
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM tools
# A new volume takes the owner of the directory that it covers.
RUN useradd --uid 10001 --user-group --create-home nvmelab \
    && install --directory --owner nvmelab --group nvmelab /run/nvmelab /var/cache/nvmelab
COPY pyproject.toml /tmp/
RUN python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        </tmp/pyproject.toml >/tmp/requirements.txt \
    && pip install --requirement /tmp/requirements.txt
COPY --from=wheel /wheel /tmp/wheel
COPY docker/emulator.sh docker/bench.py /opt/nvmelab/
RUN pip install --no-deps /tmp/wheel/*.whl \
    && chmod a+rx /opt/nvmelab/emulator.sh /opt/nvmelab/bench.py \
    && rm -r /tmp/*
ENV HOME=/home/nvmelab NVMELAB_CACHE=/var/cache/nvmelab
USER nvmelab
ENTRYPOINT ["nvmelab"]
CMD ["--help"]
