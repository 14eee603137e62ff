# Builds the wheel and the container image, and tries each. For a tag such as v0.2.0 it then
# publishes both. docs/reference/github.md describes it.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - &checkout
        uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check the tag
        if: github.ref_type == 'tag'
        run: |
          version=$(python3 -c '
          import sys, tomllib
          print(tomllib.load(sys.stdin.buffer)["project"]["version"])' <pyproject.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::pyproject.toml has the version $version, so the tag has to be v$version"
            exit 2
          fi
      - name: Build the wheel
        run: |
          tools/wheel dist
          cp tools/constraints.txt dist
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --constraint dist/constraints.txt dist/*.whl
          cd "$RUNNER_TEMP"
          venv/bin/nvmelab run test_flush test_probe
          venv/bin/nvmelab preload test -b /dev/nvme0n1
      - uses: actions/upload-artifact@v6
        with:
          name: wheel
          path: dist

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - *checkout
      - name: Build the image
        run: |
          docker build --file docker/Dockerfile --tag nvmelab \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Try the image
        run: |
          docker run --rm --workdir /tmp nvmelab run test_flush test_probe
          docker save --output "$RUNNER_TEMP/image.tar" nvmelab
      - uses: actions/upload-artifact@v6
        with:
          name: image
          path: ${{ runner.temp }}/image.tar
          retention-days: 7

  # Only this job may write, and it runs none of the project's code.
  publish:
    needs: [wheel, image]
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: "{wheel,image}"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker load --input image/image.tar
          docker tag nvmelab "$image"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"
          (cd wheel && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" wheel/* SHA256SUMS --repo "$GITHUB_REPOSITORY" \
            --verify-tag --notes "CHANGELOG.md says what has changed. The container image is $image."
