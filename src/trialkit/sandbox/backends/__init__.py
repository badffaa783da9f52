"""The built-in sandbox backends. Each one is listed in `trialkit.core.sandbox_backends`."""
