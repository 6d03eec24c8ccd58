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
      -o "Dir::Etc::SourceParts=$folder/no-parts")
  fi
  "$program" "${options[@]}" "$@"
}

# Prints the mirrors from which this system takes Debian's main archive, one a line.
debian_mirrors() {
  # shellcheck disable=SC2016  # apt expands these
  apt-get indextargets --no-release-info --format '$(RELEASE) $(COMPONENT) $(REPO_URI)' |
    awk '$1 ~ /^(bookworm|trixie|(old)*stable)$/ && $2 == "main" && !seen[$3]++ { print $3 }'
}
