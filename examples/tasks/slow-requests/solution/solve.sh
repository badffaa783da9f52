#!/bin/bash
awk '$3 ~ /^2/ && ($4 + 0) * ($4 ~ /ms$/ ? 1 : 1000) >= 500 { sub(/[?].*/, "", $2); count[$2]++ }
     END { for (path in count) print path, count[path] }' /data/requests.log | sort -k2,2nr -k1,1 > slow.txt
