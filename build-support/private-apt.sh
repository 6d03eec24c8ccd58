# shellcheck shell=bash
# Source this to use apt without root, and without touching the system's lists or set-up.

# private_apt FOLDER PROGRAM [ARGUMENT...]
# Runs apt-get or apt-cache with its lists and cache in FOLDER, an absolute path. The sources are
# FOLDER/sources.list if there is one, and otherwise the system's.
private_apt() {
  local folder=$1 program=$2
  shift 2
  mkdir -p "$folder/lists/partial" "$folder/cache/archives/partial" "$folder/no-parts"
  # The system's hooks would act on the system's folders.
  printf '#clear %s;\n' APT::Update::Pre-Invoke APT::Update::Post-Invoke \
    APT::Update::Post-Invoke-Success >"$folder/apt.conf"
  local options=(
    -c "$folder/apt.conf"
    -o "Dir::State::Lists=$folder/lists"
    -o "Dir::Cache=$folder/cache"
    -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Languages=none
    -o Acquire::Retries=3
  )
  if [[ -f $folder/sources.list ]]; then
    options+=(-o "Dir::Etc::SourceList=$folder/sources.list"
      -o "Dir::Etc::SourceParts=$folder/no-parts" -o Dir::State::status=/dev/null)
  fi
  "$program" "${options[@]}" "$@"
}

# Prints the mirrors from which this system takes Debian's main archive, one a line.
debian_mirrors() {
  # shellcheck disable=SC2016  # apt expands these
  apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
    awk '$1 ~ /^(bookworm|trixie|(old)*stable)$/ && $2 == "main" && !seen[$3]++ { print $3 }'
}

# The guests are Debian 12 on every host, so that every host runs the guests that were tested.
host_is_guest_release() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }

# Prints a sources.list for Debian 12, with the mirrors of this system's release.
guest_sources() {
  # shellcheck disable=SC2016  # apt expands these
  apt-get indextargets --no-release-info --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' |
    awk '$4 == "main" && sub(/^(bookworm|trixie|(old)*stable)/, "bookworm", $3) &&
         $3 ~ /^bookworm(-security|-updates)?$/ && !seen[$3]++'
}

# update_guest_lists FOLDER: gives private_apt fresh lists of the guests' packages there.
update_guest_lists() {
  mkdir -p "$1"
  host_is_guest_release || guest_sources >"$1/sources.list"
  # An unrelated source may fail to update while Debian's own succeed.
  private_apt "$1" apt-get -qq update || true
}
