#!/bin/bash
source /tests/expect.sh
printf 'cat\nand\n' > /tmp/skip
if expect "cat 2,the 2,a 1,and 1,hat 1" && expect "the 2,a 1,hat 1" --skip /tmp/skip; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
