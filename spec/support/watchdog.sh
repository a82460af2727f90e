#!/bin/bash
# Reads the name of each spec as it starts, and kills its parent, busted, if one takes more than $1
# seconds. It is a process so that the specs see no extra thread or signal.
running="the start of the run"
while true; do
  began=$SECONDS
  IFS= read -r -t "$1" line
  status=$?
  if ((status != 0 && SECONDS - began >= $1 - 1)); then # Bash 3 has no status for a timeout.
    printf '\nHUNG for %s s: %s\n' "$1" "$running" >&2
    kill -KILL "$PPID"
    exit 1
  elif ((status != 0)); then
    printf '\nDIED in: %s\n' "$running" >&2
    exit 1
  elif [[ $line == finished ]]; then
    exit 0
  fi
  running=$line
done
