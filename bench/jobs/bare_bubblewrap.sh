# Starts bubblewrap $1 times, one after another. Prints the number that succeeded, and that were tried.
passed=0
for _ in $(seq "$1"); do
    bwrap --unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev /bin/true && passed=$((passed + 1))
done
echo "$passed" "$1"
