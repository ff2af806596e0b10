#!/bin/sh
# Adds up the sales of the region or product named by the first argument.
set -eu

all_units=0
all_dollars=0
while IFS=, read -r _ region product units dollars; do
    if [ "$region" = "$1" ] || [ "$product" = "$1" ]; then
        all_units=$((all_units + units))
        all_dollars=$((all_dollars + dollars))
    fi
done <"$(dirname "$0")/sales.csv"
echo "$1: $all_units units, $all_dollars dollars"
