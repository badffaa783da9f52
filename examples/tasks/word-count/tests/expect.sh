# Shared by both steps. Usage: expect OUTPUT [OPTION...]
expect() {
  [ "$(echo "The cat, the HAT and a cat." | python3 /app/words.py "${@:2}" | paste -sd,)" = "$1" ]
}
