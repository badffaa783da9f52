"""The built-in sandbox backends. Each one is listed in `trialkit.config.sandbox_backends`."""
