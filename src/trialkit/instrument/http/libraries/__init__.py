"""One module for each HTTP library that is captured. Each is imported only after the app has used its library."""
