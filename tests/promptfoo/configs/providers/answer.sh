printf '%s: %s\n' "$1" "$2"
