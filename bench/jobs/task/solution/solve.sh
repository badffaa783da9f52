#!/bin/sh
touch done
