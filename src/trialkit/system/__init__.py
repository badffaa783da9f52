"""What differs between machines: how processes are controlled, which certificates are trusted, and the installation."""
