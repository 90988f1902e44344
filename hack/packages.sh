# shellcheck shell=bash
# System packages, for the few programs that cannot live in the cache.

install_packages() {
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "please install what Debian calls: $*" >&2
    return 1
  fi
  echo "installing $* with apt-get" >&2
  # One unreachable third-party source fails the update but not the install.
  # Tools are installed side by side, and apt-get fails beside another.
  flock /var/lib/apt apt-get update -qq >&2 || true
  DEBIAN_FRONTEND=noninteractive flock /var/lib/apt apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# need PROGRAM:PACKAGE... installs the packages whose program is missing.
need() {
  local missing=() pair
  for pair; do
    PATH=$PATH:/usr/sbin:/sbin command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}
