name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        name: The tag is the version of the crates and of the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml
          grep -qxF "version: $version" deploy/helm/muster/Chart.yaml
          grep -qxF "appVersion: $version" deploy/helm/muster/Chart.yaml
          printf 'version=%s\nimage=%s\n' "$version" "ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
      - run: rustup default 1.95 && deploy/test/packages

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
      IMAGE: ${{ needs.check.outputs.image }}:${{ needs.check.outputs.version }}-${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image
        run: |
          docker build --file deploy/Dockerfile --tag "$IMAGE" .
          docker run --rm "$IMAGE" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE"

  binaries:
    needs: check
    strategy:
      matrix:
        # On macOS the binary is for the verbs. The sandbox of `muster dev` needs Linux.
        include:
          - {name: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, features: dev}
          - {name: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, features: dev}
          - {name: macos-arm64, runner: macos-15, target: aarch64-apple-darwin, features: ""}
          - {name: macos-amd64, runner: macos-15, target: x86_64-apple-darwin, features: ""}
    runs-on: ${{ matrix.runner }}
    env:
      FEATURES: ${{ matrix.features }}
      NAME: ${{ matrix.name }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes musl-tools && echo CC=musl-gcc >>"$GITHUB_ENV"
      - run: |
          rustup default 1.95 && rustup target add "$TARGET"
          cargo build --release --locked --package muster --target "$TARGET" --no-default-features --features "$FEATURES"
          cp "target/$TARGET/release/muster" .
          tar -czf "muster-$GITHUB_REF_NAME-$NAME.tar.gz" muster LICENSE README.md
      - if: runner.os == 'Linux'
        name: The binary runs, and loads no library
        run: ./muster --version && [[ $(readelf --dynamic muster) != *NEEDED* ]]
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.name }}", path: "muster-*.tar.gz"}

  publish:
    needs: [check, build, binaries]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.check.outputs.image }}
      VERSION: ${{ needs.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Write the bill of materials
        uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: dist/muster-${{ github.ref_name }}.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Join the images
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the chart, pointing at that image
        run: |
          sed -i "s|^  repository: muster$|  repository: $IMAGE|" deploy/helm/muster/values.yaml
          helm package deploy/helm/muster --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/muster-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
      - name: Publish the release
        working-directory: dist
        run: |
          sha256sum ./* >../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./* ../SHA256SUMS
