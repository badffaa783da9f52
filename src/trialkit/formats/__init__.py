"""Reading and writing results in file formats that other programs, or other trialkit stores, can use."""
