"""Agent benchmarks: `trialkit bench` turns a set of tasks into an eval."""
