name: release

on:
  push:
    tags: ["v*\\+skerry.*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    # Debian, because it serves arm64's libseccomp from the same archive as amd64's.
    container: golang:1.26-bookworm
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          SKERRY_RELEASE="${GITHUB_REF_NAME##*.}" make release BASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          apt-get install --yes --no-install-recommends gh
          gh release create "$GITHUB_REF_NAME" --generate-notes "dist/release/$GITHUB_REF_NAME"/*
