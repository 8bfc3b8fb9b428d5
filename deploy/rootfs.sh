#!/bin/sh
# Usage: rootfs.sh BINARY FOLDER
# Lays out the whole image in FOLDER: the binary, the libraries that it loads, and the system's certificate authorities.
set -eu
install -D -m 755 "$1" "$2/usr/local/bin/muster"
for file in $(ldd "$1" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt; do
  mkdir -p "$2$(dirname "$file")"
  cp -L "$file" "$2$file"
done
