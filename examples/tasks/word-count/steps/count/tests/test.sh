#!/bin/bash
source /tests/expect.sh
if expect "cat 2,the 2,a 1,and 1,hat 1"; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
