#!/bin/sh
[ -e done ] && echo 1 >/logs/verifier/reward.txt
