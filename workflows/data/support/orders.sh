#!/bin/sh
# A stand-in for a shop's order system: `show ORDER` or `refund ORDER CENTS`.
# Exit status 3 means that it refused, and changed nothing.
set -eu

refuse() {
    echo "$1" >&2
    exit 3
}

while IFS=, read -r order item cents status; do
    [ "$order" = "$2" ] || continue
    if [ "$1" = show ]; then
        echo "$order: $item, $cents cents, $status"
        exit
    fi
    [ "$3" -le "$cents" ] || refuse "$order cost only $cents cents"
    mkdir -p target/gallery
    echo "$order $3" >>target/gallery/refunds.log
    echo "Refunded $3 cents for $order."
    exit
done <"$(dirname "$0")/orders.csv"
refuse "there is no order $2"
