"""Pure functions on plain values: conversion to and from JSON data, text formatting, and the base class of records."""
