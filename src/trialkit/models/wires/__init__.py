"""The providers' wire formats. Each module builds a request, and reads one and its reply."""
