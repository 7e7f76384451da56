# A tag such as v0.1.0 drafts a release with every package. Started by hand, it only builds them.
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
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
      TRIPLE: ${{ matrix.target }}
      # So that the program needs no Visual C++ runtime.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      CC_x86_64_unknown_linux_musl: musl-gcc
      CC_aarch64_unknown_linux_musl: musl-gcc
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TRIPLE"
      - run: python packaging/build --target "$TRIPLE" --for-registry

      - name: Install the wheel and the npm packages
        run: |
          python -m pip install --no-index ./dist/*.whl
          npm install --offline --prefix "$RUNNER_TEMP/npm" ./dist/*.tgz
          cargo build --locked --package fixture-server
      - name: Check a server from each
        run: |
          export GITHUB_ACTIONS=false # The planted fault needs no annotation.
          for program in mcp-conform-cli "$RUNNER_TEMP/npm/node_modules/.bin/mcp-conform"; do
            "$program" --call all -- target/debug/fixture-server
            status=0
            "$program" -- target/debug/fixture-server --fault stdout-in-tool || status=$?
            test "$status" = 1
          done
      - name: Check it with the action
        uses: ./
        with:
          binary: mcp-conform
          cmd: target/debug/fixture-server

      - name: Keep one copy of the npm launcher
        if: matrix.target != 'x86_64-unknown-linux-musl'
        run: rm dist/mcp-conform-[0-9]*.tgz
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Refuse a tag that is not the version
        run: test -f "mcp-conform-${GITHUB_REF_NAME#v}.tgz"
      - run: |
          sha256sum -- mcp* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." ./*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
