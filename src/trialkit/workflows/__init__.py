"""An import path that benchmarks saved by earlier releases depend on. Add nothing here."""
