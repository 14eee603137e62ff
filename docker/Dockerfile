# One image serves both the emulator and the bench. docs/reference/compose.md explains its use.
# BASE is any image of Debian 13. A site's mirrors and certificates belong in it.
ARG BASE=debian:13-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates curl debian-archive-keyring python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
ENV PIP_NO_CACHE_DIR=1

FROM runtime AS wheel
WORKDIR /source
# The compilers have a layer of their own, so that a change to the code does not fetch them again.
COPY pyproject.toml ./
COPY tools/constraints.txt tools/toolchain.lock tools/toolchain.py tools/venv tools/wheel tools/
RUN tools/wheel --tools
COPY LICENSE MANIFEST.in README.md ./
COPY tools/build_wheel.py tools/licences.py tools/
COPY fixtures/defects fixtures/defects
COPY fixtures/profiles/*.toml fixtures/profiles/
COPY fixtures/profiles/tests fixtures/profiles/tests
COPY fixtures/programs fixtures/programs
COPY kernel-tests kernel-tests
COPY emulator emulator
COPY conformance/nvmelab conformance/nvmelab
# A mirror's address may hold a password, and an ARG would be kept in the image's history. Docker
# leaves only its proxy arguments out of that, so the addresses come in the one that nothing here
# uses, with a | between them.
RUN printf '%s\n' "${ftp_proxy:-}" | { \
        IFS='|' read -r any trixie backports fallbacks \
        && NVMELAB_MIRROR=$any NVMELAB_MIRROR_TRIXIE=$trixie \
            NVMELAB_MIRROR_TRIXIE_BACKPORTS=$backports NVMELAB_FALLBACK_MIRRORS=$fallbacks \
            tools/wheel /wheel; \
    }

# The wheel has every program, so this stage has no compiler.
FROM runtime
# A new volume takes the owner of the directory that it covers.
RUN useradd --uid 10001 --user-group --create-home nvmelab \
    && install --directory --owner nvmelab --group nvmelab /run/nvmelab /var/cache/nvmelab \
    && python3 -m venv /opt/nvmelab
ENV PATH=/opt/nvmelab/bin:$PATH
COPY --from=wheel /wheel /source/tools/constraints.txt /tmp/wheel/
COPY docker/emulator.sh docker/bench.py /opt/nvmelab/
RUN pip install --constraint /tmp/wheel/constraints.txt "$(echo /tmp/wheel/*.whl)[plots]" \
    && chmod a+rx /opt/nvmelab/emulator.sh /opt/nvmelab/bench.py \
    && rm -r /tmp/*
ENV HOME=/home/nvmelab NVMELAB_CACHE=/var/cache/nvmelab
USER nvmelab
ENTRYPOINT ["nvmelab"]
CMD ["--help"]
