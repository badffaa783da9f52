"""One module for each HTTP library that is captured. None of them imports the library that it handles."""
